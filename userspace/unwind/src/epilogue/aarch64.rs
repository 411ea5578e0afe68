//! A function that has made a call has a frame record. One that was interrupted may have none yet, or none any more.

use memsampler_facts::aarch64::{Flow, INSTRUCTION_BYTES, instructions};
use rustc_hash::FxHashSet;

/// A method that goes on for longer without a call is large enough to have a frame.
const MAX_INSTRUCTIONS: usize = 500;
const WINDOW_BYTES: usize = 256;
const FRAME_POINTER: u32 = 29;
const LINK: u32 = 30;

/// Where a frame keeps its return address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rule {
    /// In the record that the frame pointer points to.
    FrameRecord,
    /// Where the call left it. The frame pointer is still the caller's.
    LinkRegister,
}

#[cfg(target_arch = "aarch64")]
impl Rule {
    pub(crate) const FRAME_POINTER: Self = Self::FrameRecord;

    pub(crate) fn is_usual(self, _sp: u64, _bp: u64) -> bool {
        self == Self::FrameRecord
    }
}

/// The rule for the frame that goes on at `ip`. `read` fills a buffer with code and returns how much it could.
pub(crate) fn find_rule(ip: u64, is_leaf: bool, read: impl Fn(u64, &mut [u8]) -> usize) -> Option<Rule> {
    if !is_leaf {
        return Some(Rule::FrameRecord);
    }
    let (mut window, mut window_start, mut filled) = ([0; WINDOW_BYTES], 0, 0);
    let mut fetch = |ip: u64| {
        if ip.wrapping_sub(window_start) >= filled as u64 {
            (window_start, filled) = (ip, read(ip, &mut window));
        }
        instructions(&window[ip.wrapping_sub(window_start) as usize..filled]).next()
    };
    let (mut starts, mut seen) = (vec![ip], FxHashSet::default());
    while let Some(mut ip) = starts.pop() {
        while seen.len() < MAX_INSTRUCTIONS && seen.insert(ip) {
            let Some(instruction) = fetch(ip) else { break };
            let mut next = ip.wrapping_add(INSTRUCTION_BYTES);
            match Flow::of(instruction) {
                Flow::Return => return Some(Rule::LinkRegister),
                Flow::Call => return Some(Rule::FrameRecord),
                Flow::Next if restores_link(instruction) => return Some(Rule::FrameRecord),
                Flow::Next if builds_frame(instruction) => return Some(Rule::LinkRegister),
                Flow::Next => {}
                Flow::Branch(distance) => starts.push(ip.wrapping_add_signed(distance)),
                Flow::Jump(distance) => next = ip.wrapping_add_signed(distance),
                Flow::Indirect(register) if is_stub(register, ip, &mut fetch) => return Some(Rule::LinkRegister),
                Flow::Indirect(_) | Flow::Trap => break,
            }
            ip = next;
        }
    }
    None
}

/// `ldp x29, x30`, in any mode of addressing.
fn restores_link(instruction: u32) -> bool {
    instruction & 0xfe40_7c1f == 0xa840_0000 | LINK << 10 | FRAME_POINTER
}

/// `stp x29, x30`, or `add x29, sp, #n`, which ends a prologue.
fn builds_frame(instruction: u32) -> bool {
    instruction & 0xfe40_7c1f == 0xa800_0000 | LINK << 10 | FRAME_POINTER || instruction & 0xff80_03ff == 0x9100_03fd
}

/// A stub jumps through a register that it has just loaded from a cell. A switch computes its target.
fn is_stub(register: u32, jump: u64, fetch: &mut impl FnMut(u64) -> Option<u32>) -> bool {
    let loads = |instruction: u32| {
        let is_load = instruction >> 24 == 0x58 || instruction >> 22 == 0xf940_0000 >> 22;
        is_load && instruction & 31 == register
    };
    (1..=2).filter_map(|back| fetch(jump.wrapping_sub(back * INSTRUCTION_BYTES))).any(loads)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PUSH_FRAME: u32 = 0xa9bc_7bfd;
    const POINT_TO_FRAME: u32 = 0x9100_03fd;
    const ADD: u32 = 0x9100_0400;
    const CALL: u32 = 0xd63f_0040;
    const POP_FRAME: u32 = 0xa8c4_7bfd;
    const RET: u32 = 0xd65f_03c0;

    fn rule(code: &[u32], index: usize) -> Option<Rule> {
        let code: Vec<u8> = code.iter().flat_map(|instruction| instruction.to_le_bytes()).collect();
        find_rule(0x1000 + 4 * index as u64, true, |address, buffer| {
            let rest = code.get(address.wrapping_sub(0x1000) as usize..).unwrap_or_default();
            let length = rest.len().min(buffer.len());
            buffer[..length].copy_from_slice(&rest[..length]);
            length
        })
    }

    #[test]
    fn the_record_counts_only_between_prologue_and_epilogue() {
        let method = [PUSH_FRAME, POINT_TO_FRAME, ADD, CALL, ADD, POP_FRAME, RET];
        for index in 0..method.len() {
            let expected = if (2..=5).contains(&index) { Rule::FrameRecord } else { Rule::LinkRegister };
            assert_eq!(rule(&method, index), Some(expected), "{index}");
        }
    }

    #[test]
    fn a_stub_has_no_frame_and_a_switch_says_nothing() {
        let (load_x11, add_x11, jump_x11) = (0x5800_004b, 0x8b00_016b, 0xd61f_0160);
        assert_eq!(rule(&[load_x11, jump_x11], 1), Some(Rule::LinkRegister));
        assert_eq!(rule(&[add_x11, jump_x11], 0), None);
    }

    #[test]
    fn dead_ends_are_passed_over() {
        let (branch_over_one, trap, jump_to_itself) = (0xb400_0040, 0xd420_0000, 0x1400_0000);
        assert_eq!(rule(&[branch_over_one, trap, RET], 0), Some(Rule::LinkRegister));
        assert_eq!(rule(&[jump_to_itself], 0), None);
        assert_eq!(rule(&[], 0), None);
    }
}
