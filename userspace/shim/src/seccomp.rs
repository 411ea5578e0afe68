//! Asks a thread's seccomp filters about a system call before the thread is made to try it, since they may kill.

use anyhow::{Context, Result, bail};
use bytemuck::{Pod, Zeroable};
use libc::{BPF_ABS, BPF_ALU, BPF_IMM, BPF_JMP, BPF_LD, BPF_LDX, BPF_MEM, BPF_MISC, BPF_RET, BPF_ST, BPF_STX, BPF_X};

use crate::arch;
use crate::ptrace;
use crate::thread::Thread;

/// The kernel's limit on the instructions of all filters together allows fewer than this.
const MAX_FILTERS: usize = 8192;
const BPF_A: u32 = 0x10;
const BPF_TXA: u32 = 0x80;

/// `struct seccomp_data`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Call {
    number: u32,
    arch: u32,
    instruction_pointer: u64,
    arguments: [u64; 6],
}

/// `struct sock_filter`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Instruction {
    code: u16,
    if_true: u8,
    if_false: u8,
    constant: u32,
}

pub(crate) struct Filters(Vec<Vec<u64>>);

impl Filters {
    /// The thread must be stopped.
    pub fn read(thread: &Thread) -> Result<Self> {
        match thread.status("Seccomp").as_deref() {
            None | Some("0") => return Ok(Self(Vec::new())),
            Some("2") => {}
            Some(_) => bail!("the process is in strict seccomp mode; use --malloc auto"),
        }
        let filters = (0..MAX_FILTERS).map_while(|index| ptrace::seccomp_filter(thread.id, index).transpose());
        let filters = filters.collect::<Result<_, _>>().ok();
        filters.map(Self).context(
            "the process has a seccomp filter that memsampler cannot read; run memsampler without a filter of its own, \
             or use --malloc auto",
        )
    }

    pub fn allow(&self, number: libc::c_long, arguments: [u64; 6], instruction_pointer: u64) -> bool {
        let call = Call { number: number as u32, arch: arch::AUDIT_ARCH, instruction_pointer, arguments };
        self.0.iter().all(|filter| {
            let action =
                run(bytemuck::cast_slice(filter), &call).map(|verdict| verdict & libc::SECCOMP_RET_ACTION_FULL);
            matches!(action, Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG))
        })
    }
}

/// Classic BPF, which jumps only forwards. `None` for anything that is not understood.
fn run(program: &[Instruction], call: &Call) -> Option<u32> {
    let words: &[u32] = bytemuck::cast_slice(bytemuck::bytes_of(call));
    let mut a = 0u32;
    let mut x = 0u32;
    let mut scratch = [0u32; 16];
    let mut next = 0;
    loop {
        let Instruction { code, if_true, if_false, constant } = *program.get(next)?;
        let code = u32::from(code);
        let index = constant as usize;
        let operation = code & 0xf0;
        let operand = if code & BPF_X == 0 { constant } else { x };
        let loaded = || match code & !7 {
            BPF_ABS => words.get(index / 4).copied(),
            BPF_IMM => Some(constant),
            BPF_MEM => scratch.get(index).copied(),
            libc::BPF_LEN => Some(size_of::<Call>() as u32),
            _ => None,
        };
        next += 1;
        match code & 7 {
            BPF_LD => a = loaded()?,
            BPF_LDX => x = loaded()?,
            BPF_ST => *scratch.get_mut(index)? = a,
            BPF_STX => *scratch.get_mut(index)? = x,
            BPF_ALU => a = calculate(operation, a, operand)?,
            BPF_JMP if operation == libc::BPF_JA => next += index,
            BPF_JMP => next += usize::from(if compare(operation, a, operand)? { if_true } else { if_false }),
            BPF_RET => return Some(if code & BPF_A == 0 { constant } else { a }),
            BPF_MISC if code & BPF_TXA == 0 => x = a,
            _ => a = x,
        }
    }
}

fn calculate(operation: u32, left: u32, right: u32) -> Option<u32> {
    match operation {
        libc::BPF_ADD => Some(left.wrapping_add(right)),
        libc::BPF_SUB => Some(left.wrapping_sub(right)),
        libc::BPF_MUL => Some(left.wrapping_mul(right)),
        libc::BPF_DIV => left.checked_div(right),
        libc::BPF_AND => Some(left & right),
        libc::BPF_OR => Some(left | right),
        libc::BPF_XOR => Some(left ^ right),
        libc::BPF_LSH => left.checked_shl(right),
        libc::BPF_RSH => left.checked_shr(right),
        libc::BPF_NEG => Some(left.wrapping_neg()),
        _ => None,
    }
}

fn compare(operation: u32, left: u32, right: u32) -> Option<bool> {
    match operation {
        libc::BPF_JEQ => Some(left == right),
        libc::BPF_JGT => Some(left > right),
        libc::BPF_JGE => Some(left >= right),
        libc::BPF_JSET => Some(left & right != 0),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(program: &[(u32, u8, u8, u32)]) -> Vec<u64> {
        let encode = |&(code, if_true, if_false, constant): &(u32, u8, u8, u32)| {
            bytemuck::cast(Instruction { code: code as u16, if_true, if_false, constant })
        };
        program.iter().map(encode).collect()
    }

    #[test]
    fn every_filter_must_allow_the_call_with_its_arguments() {
        const THIRD_ARGUMENT: u32 = 32;
        let allows_all = filter(&[(BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW)]);
        let forbids_new_code = filter(&[
            (BPF_LD | BPF_ABS, 0, 0, 0),
            (BPF_JMP | libc::BPF_JEQ, 0, 4, libc::SYS_mmap as u32),
            (BPF_LD | BPF_ABS, 0, 0, THIRD_ARGUMENT),
            (BPF_ALU | libc::BPF_AND, 0, 0, libc::PROT_EXEC as u32),
            (BPF_JMP | libc::BPF_JEQ, 1, 0, 0),
            (BPF_RET, 0, 0, libc::SECCOMP_RET_ERRNO | 1),
            (BPF_RET, 0, 0, libc::SECCOMP_RET_LOG),
        ]);
        let filters = Filters(vec![allows_all, forbids_new_code]);
        assert!(filters.allow(libc::SYS_close, [0, 0, 5, 0, 0, 0], 0));
        assert!(filters.allow(libc::SYS_mmap, [0, 0, 3, 0, 0, 0], 0));
        assert!(!filters.allow(libc::SYS_mmap, [0, 0, 5, 0, 0, 0], 0));
    }

    #[test]
    fn a_filter_that_runs_off_its_end_allows_nothing() {
        assert!(!Filters(vec![filter(&[(BPF_JMP | libc::BPF_JA, 0, 0, u32::MAX)])]).allow(0, [0; 6], 0));
    }
}
