//! x86-64, where a thread can be borrowed at any instruction.

use std::io;

use libc::c_long;
use object::elf;

use crate::memory::Memory;
use crate::ptrace::{self, Registers};

pub(crate) const PROCESSOR: &str = "x86-64";
pub(crate) const MACHINE: u16 = elf::EM_X86_64.0;
pub(crate) const JUMP_SLOT: u32 = elf::R_X86_64_JUMP_SLOT.0;
pub(crate) const GLOBAL_DATA: u32 = elf::R_X86_64_GLOB_DAT.0;
pub(crate) const ABSOLUTE: u32 = elf::R_X86_64_64.0;
/// `AUDIT_ARCH_X86_64`.
pub(crate) const AUDIT_ARCH: u32 = 0xc000_003e;
pub(crate) const BREAKPOINT: [u8; 1] = [0xcc];
/// How far past a breakpoint the instruction pointer is when it has trapped.
pub(crate) const BREAKPOINT_ADVANCE: u64 = 1;
pub(crate) const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// The size of the code that [`trampoline`] makes.
pub(crate) const TRAMPOLINE_SIZE: usize = 106;

pub(crate) const NO_SYSCALL: u64 = u64::MAX;
// The kernel's own errors, which it turns into a restart on the way out.
const ERESTARTSYS: i64 = 512;
const ERESTARTNOINTR: i64 = 513;
pub(crate) const ERESTARTNOHAND: i64 = 514;
pub(crate) const ERESTART_RESTARTBLOCK: i64 = 516;

pub(crate) fn instruction_pointer(registers: &Registers) -> u64 {
    registers.rip
}

pub(crate) fn jumping_to(registers: &Registers, address: u64) -> Registers {
    Registers { rip: address, ..*registers }
}

pub(crate) fn syscall_result(registers: &Registers) -> i64 {
    registers.rax as i64
}

/// On x86-64 the registers show every pending restart.
pub(crate) fn may_restart_unseen(_: &Registers, _: &Memory) -> bool {
    false
}

/// A system call changes no register that is not put back.
pub(crate) fn can_make_a_call(_thread: u32) -> bool {
    true
}

pub(crate) fn restore_registers(thread: u32, saved: &Registers) -> io::Result<()> {
    ptrace::set_registers(thread, saved)
}

/// The registers with which a trampoline at `address` makes a call.
pub(crate) fn calling(registers: &Registers, address: u64, number: c_long, arguments: [u64; 6]) -> Registers {
    let [rdi, rsi, rdx, r10, r8, r9] = arguments;
    Registers { rip: address, orig_rax: NO_SYSCALL, rax: number as u64, rdi, rsi, rdx, r10, r8, r9, ..*registers }
}

/// Code that makes one system call and then carries on as if the thread had been let go with `saved`. Only a thread
/// whose tracer has died gets past the call. It uses no stack, and changes no flag and no vector register.
pub(crate) fn trampoline(saved: &Registers, _address: u64) -> Option<Vec<u8>> {
    const JUMP_THROUGH_NEXT_WORD: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
    let again = saved.rip.wrapping_sub(SYSCALL.len() as u64);
    let (rax, rip) = match syscall_result(saved).wrapping_neg() {
        _ if saved.orig_rax == NO_SYSCALL => (saved.rax, saved.rip),
        ERESTARTSYS | ERESTARTNOINTR | ERESTARTNOHAND => (saved.orig_rax, again),
        ERESTART_RESTARTBLOCK => (libc::SYS_restart_syscall as u64, again),
        _ => (saved.rax, saved.rip),
    };
    let Registers { rcx, rdx, rsi, rdi, r8, r9, r10, r11, .. } = *saved;
    let mut code = SYSCALL.to_vec();
    for (number, value) in [(0, rax), (1, rcx), (2, rdx), (6, rsi), (7, rdi), (8, r8), (9, r9), (10, r10), (11, r11)] {
        let move_immediate = [0x48 | number >> 3, 0xb8 | number & 7];
        code.extend(move_immediate.into_iter().chain(value.to_le_bytes()));
    }
    code.extend(JUMP_THROUGH_NEXT_WORD.into_iter().chain(rip.to_le_bytes()));
    Some(code)
}
