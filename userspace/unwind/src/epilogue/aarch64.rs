//! Follows the stack pointer to a `ret` or a tail call, and notes from where the link register is loaded on the way.

use memsampler_disasm::aarch64::{
    FRAME_POINTER, Flow, INSTRUCTION_BYTES, LINK, StackEffect, Transfer, instructions, loaded_register,
};

use super::search::{CodeWindow, Outcome, search};

/// Where a frame keeps its caller's state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rule {
    /// In the record that the frame pointer points to.
    FrameRecord,
    /// Still in the registers, with an unknown part of the frame built.
    Prologue,
    /// At these distances from the stack pointer, or for `None` still in the register.
    Stack { link: Option<i64>, bp: Option<i64>, size: i64 },
}

#[cfg(target_arch = "aarch64")]
impl Rule {
    pub(crate) const FRAME_POINTER: Self = Self::FrameRecord;

    /// Whether it finds the same return address as the frame pointer does.
    pub(crate) fn is_usual(self, sp: u64, bp: u64) -> bool {
        match self {
            Self::Stack { link: Some(link), .. } => sp.wrapping_add_signed(link) == bp.wrapping_add(8),
            _ => self == Self::FrameRecord,
        }
    }
}

/// What is known at one point of one path through the code. Offsets are from the frame's own stack pointer.
#[derive(Clone, Copy, Default)]
struct State {
    /// How far the stack pointer has moved.
    sp: i64,
    link: Option<i64>,
    bp: Option<i64>,
    /// Whether a call has replaced what the link register held.
    has_called: bool,
}

/// The rule for the frame that goes on at `ip`. `read` fills a buffer with code and returns how much it could.
pub(crate) fn find_rule(ip: u64, is_leaf: bool, read: impl Fn(u64, &mut [u8]) -> usize) -> Option<Rule> {
    let mut window = CodeWindow::new(read);
    let mut fetch = |address: u64| instructions(window.at(address, INSTRUCTION_BYTES as usize)).next();
    let state = State { has_called: !is_leaf, ..State::default() };
    search(ip, state, |ip, state| state.step(ip, &mut fetch))
}

impl State {
    fn step(&mut self, ip: &mut u64, fetch: &mut impl FnMut(u64) -> Option<u32>) -> Outcome<Rule> {
        let at = *ip;
        let Some(instruction) = fetch(at) else { return Outcome::DeadEnd };
        *ip = at.wrapping_add(INSTRUCTION_BYTES);
        match Flow::of(instruction) {
            Flow::Return => return self.leave(),
            // A jump that follows the return address's load is a tail call.
            Flow::Jump(_) | Flow::Indirect(_) if self.link.is_some() => return self.leave(),
            Flow::Indirect(register) if is_stub(register, at, fetch) => return self.leave(),
            Flow::Indirect(_) | Flow::Trap => return Outcome::DeadEnd,
            Flow::Jump(distance) => *ip = at.wrapping_add_signed(distance),
            Flow::Branch(distance) => return Outcome::Forks(at.wrapping_add_signed(distance)),
            Flow::Call => {
                self.has_called = true;
                self.link = None;
            }
            Flow::Next => return StackEffect::of(instruction).map_or(Outcome::Continues, |effect| self.apply(effect)),
        }
        Outcome::Continues
    }

    fn leave(&self) -> Outcome<Rule> {
        match self.link {
            None if self.has_called => Outcome::DeadEnd,
            link => Outcome::Found(Rule::Stack { link, bp: self.bp, size: self.sp }),
        }
    }

    fn apply(&mut self, effect: StackEffect) -> Outcome<Rule> {
        match effect {
            StackEffect::SetFramePointer => return self.reach_prologue(),
            StackEffect::Transfer(store) if !store.is_load && store.registers.contains(&Some(LINK)) => {
                return self.reach_prologue();
            }
            StackEffect::Transfer(transfer) => self.transfer(transfer),
            StackEffect::AdjustSp(bytes) => self.sp += bytes,
            StackEffect::SetSp => return Outcome::Found(Rule::FrameRecord),
        }
        Outcome::Continues
    }

    /// A prologue that follows a call is the next function's, and that call does not return.
    fn reach_prologue(&self) -> Outcome<Rule> {
        if self.has_called { Outcome::DeadEnd } else { Outcome::Found(Rule::Prologue) }
    }

    fn transfer(&mut self, Transfer { is_load, registers, offset, sp_change }: Transfer) {
        for (register, source) in registers.into_iter().zip([self.sp + offset, self.sp + offset + 8]) {
            match register.filter(|_| is_load) {
                Some(LINK) => self.link = Some(source),
                Some(FRAME_POINTER) => self.bp = Some(source),
                _ => {}
            }
        }
        self.sp += sp_change;
    }
}

/// A stub jumps through a register that it has just loaded from a pointer. A switch computes its target.
fn is_stub(register: u32, jump: u64, fetch: &mut impl FnMut(u64) -> Option<u32>) -> bool {
    let mut earlier = (1..=2).filter_map(|back| fetch(jump.wrapping_sub(back * INSTRUCTION_BYTES)));
    earlier.any(|instruction| loaded_register(instruction) == Some(register))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::epilogue::search::reader_of;

    const PUSH_FRAME: u32 = 0xa9bc_7bfd;
    const POINT_TO_FRAME: u32 = 0x9100_03fd;
    const ADD: u32 = 0x9100_0400;
    const CALL: u32 = 0xd63f_0040;
    const POP_FRAME: u32 = 0xa8c4_7bfd;
    const RET: u32 = 0xd65f_03c0;

    const LEAF: Option<Rule> = Some(Rule::Stack { link: None, bp: None, size: 0 });

    fn rule(code: &[u32], index: usize) -> Option<Rule> {
        let code: Vec<u8> = code.iter().flat_map(|instruction| instruction.to_le_bytes()).collect();
        find_rule(0x1000 + 4 * index as u64, true, reader_of(&code))
    }

    #[test]
    fn the_record_counts_only_between_prologue_and_epilogue() {
        let method = [PUSH_FRAME, POINT_TO_FRAME, ADD, CALL, ADD, POP_FRAME, RET];
        for index in 0..method.len() {
            let expected = match index {
                0 | 1 => Some(Rule::Prologue),
                2..=5 => Some(Rule::Stack { link: Some(8), bp: Some(0), size: 64 }),
                _ => LEAF,
            };
            assert_eq!(rule(&method, index), expected, "{index}");
        }
    }

    #[test]
    fn a_function_without_a_frame_pointer() {
        // ldr x30, [sp, #16]; ldp x19, x20, [sp], #32; add sp, sp, #1, lsl 12; b
        let code = [CALL, 0xf940_0bfe, 0xa8c2_53f3, 0x9140_07ff, 0x1400_0100];
        assert_eq!(rule(&code, 0), Some(Rule::Stack { link: Some(16), bp: None, size: 32 + 4096 }));
        // ldr x30, [sp], #16
        assert_eq!(rule(&[0xf841_07fe, RET], 0), Some(Rule::Stack { link: Some(0), bp: None, size: 16 }));
        // mov sp, x29
        assert_eq!(rule(&[0x9100_03bf, POP_FRAME, RET], 0), Some(Rule::FrameRecord));
        assert_eq!(rule(&[CALL, PUSH_FRAME, POP_FRAME, RET], 0), None);
    }

    #[test]
    fn a_stub_has_no_frame_and_a_switch_says_nothing() {
        let load_x11 = 0x5800_004b;
        let add_x11 = 0x8b00_016b;
        let jump_x11 = 0xd61f_0160;
        assert_eq!(rule(&[load_x11, jump_x11], 1), LEAF);
        assert_eq!(rule(&[add_x11, jump_x11], 0), None);
    }

    #[test]
    fn dead_ends_are_passed_over() {
        let branch_over_one = 0xb400_0040;
        let trap = 0xd420_0000;
        let jump_to_itself = 0x1400_0000;
        assert_eq!(rule(&[branch_over_one, trap, RET], 0), LEAF);
        assert_eq!(rule(&[jump_to_itself], 0), None);
        assert_eq!(rule(&[], 0), None);
    }
}
