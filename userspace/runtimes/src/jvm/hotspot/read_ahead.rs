//! Finds the caller of x86-64 code that is not at a safepoint. There the frame may be half built, or have extra words
//! pushed on top.
//!
//! The search decodes forward to the next place where the frame's layout is known, and adds up what the instructions on
//! the way do to the stack.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use memsampler_facts::AddrRange;

use crate::jvm::hotspot::memory::Memory;

const MAX_INSTRUCTIONS: usize = 600;
const WINDOW: u64 = 512;
const LONGEST_INSTRUCTION: u64 = 15;

/// How to get from a frame to its caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rule {
    /// The frame pointer points to the caller's saved frame pointer, which is followed by the return address.
    FramePointer,
    /// The return address and the caller's frame pointer are at these offsets from the stack pointer. `saved_bp` is
    /// `None` if the caller's frame pointer is still in its register.
    Stack { return_address: u64, saved_bp: Option<u64> },
}

impl Rule {
    pub fn of_whole_frame(bytes: u64) -> Self {
        Self::Stack { return_address: bytes - 8, saved_bp: Some(bytes - 16) }
    }
}

/// What the instructions so far would do. Places on the stack count from the present stack pointer.
#[derive(Default)]
struct Effects {
    sp: i64,
    is_sp_lost: bool,
    /// Where the frame pointer is yet to be saved, and where it is restored from.
    stores_bp: Option<i64>,
    restores_bp: Option<i64>,
}

impl Effects {
    fn rule(&self, return_address: i64, saved_bp: Option<i64>) -> Option<Rule> {
        let saved_bp = saved_bp.filter(|&slot| self.stores_bp != Some(slot)).and_then(|slot| slot.try_into().ok());
        (!self.is_sp_lost).then_some(Rule::Stack { return_address: return_address.try_into().ok()?, saved_bp })
    }

    fn apply(&mut self, instruction: &Instruction) {
        let target = (instruction.op0_kind() == OpKind::Register).then(|| instruction.op0_register());
        let is_from_sp = instruction.memory_base() == Register::RSP && instruction.memory_index() == Register::None;
        let slot = self.sp.wrapping_add(instruction.memory_displacement64() as i64);
        match (instruction.code(), target) {
            (Code::Add_rm64_imm8 | Code::Add_rm64_imm32, Some(Register::RSP)) => {
                self.sp += instruction.immediate(1) as i64
            }
            (Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32, Some(Register::RSP)) => {
                self.sp -= instruction.immediate(1) as i64
            }
            (Code::Lea_r64_m, Some(Register::RSP)) if is_from_sp => self.sp = slot,
            (Code::Mov_rm64_r64, None) if is_from_sp && instruction.op1_register() == Register::RBP => {
                self.stores_bp = self.stores_bp.or(Some(slot));
            }
            (_, Some(Register::RSP)) if !matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test) => {
                self.is_sp_lost = true;
            }
            (Code::Pop_r64, Some(Register::RBP)) => {
                self.restores_bp = Some(self.sp);
                self.sp += 8;
            }
            _ => self.sp += i64::from(instruction.stack_pointer_increment()),
        }
    }
}

fn is_move(instruction: &Instruction, to: Register, from: Register) -> bool {
    matches!(instruction.code(), Code::Mov_r64_rm64 | Code::Mov_rm64_r64)
        && (instruction.op0_register(), instruction.op1_register()) == (to, from)
}

/// The rule at `ip`. A compiled method has `frame_bytes` after each call that returns to a safepoint.
pub(crate) fn find_rule(
    memory: &impl Memory,
    code: &AddrRange,
    mut ip: u64,
    frame_bytes: Option<u64>,
    is_safepoint: &dyn Fn(u64) -> bool,
) -> Option<Rule> {
    let mut effects = Effects::default();
    let mut window = 0..0;
    let mut bytes = Vec::new();
    let whole_frame = |effects: &Effects| {
        let top = effects.sp + frame_bytes? as i64;
        effects.rule(top - 8, Some(top - 16))
    };
    let mut has_moved = false;
    for _ in 0..MAX_INSTRUCTIONS {
        code.contains(&ip).then_some(())?;
        if !window.contains(&ip) {
            bytes = memory.some_bytes(ip, (WINDOW + LONGEST_INSTRUCTION).min(code.end - ip));
            window = ip..ip.saturating_add(WINDOW);
        }
        let instruction =
            Decoder::with_ip(64, bytes.get((ip - window.start) as usize..)?, ip, DecoderOptions::NONE).decode();
        ip = instruction.next_ip();
        match instruction.flow_control() {
            FlowControl::Return => return effects.rule(effects.sp, effects.restores_bp),
            FlowControl::Call | FlowControl::IndirectCall if is_safepoint(ip) => return whole_frame(&effects),
            FlowControl::Call | FlowControl::IndirectCall | FlowControl::ConditionalBranch => {}
            FlowControl::UnconditionalBranch => ip = instruction.near_branch_target(),
            // An indirect jump, as in a `switch`, cannot be followed.
            FlowControl::IndirectBranch => break,
            FlowControl::Next if is_move(&instruction, Register::RBP, Register::RSP) => {
                return effects.rule(effects.sp + 8, Some(effects.sp));
            }
            FlowControl::Next
                if instruction.code() == Code::Leaveq || is_move(&instruction, Register::RSP, Register::RBP) =>
            {
                return effects.restores_bp.is_none().then_some(Rule::FramePointer);
            }
            FlowControl::Next => effects.apply(&instruction),
            _ => return None,
        }
        has_moved |= effects.sp != 0;
    }
    // The search ended without passing a prologue or an epilogue, so this is a method's body and the frame is whole.
    whole_frame(&effects).filter(|_| !has_moved)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rule at the start of each instruction, where the call of a method with 48 bytes of frame is a safepoint.
    fn rules(instructions: &[&[u8]], frame_bytes: Option<u64>) -> Vec<Option<(u64, Option<u64>)>> {
        let code = instructions.concat();
        let starts = instructions.iter().scan(0, |at, one| Some(std::mem::replace(at, *at + one.len() as u64)));
        let is_safepoint = |address: u64| code[..address as usize].ends_with(SAFEPOINT);
        let rule = |ip| match find_rule(&code.as_slice(), &(0..code.len() as u64), ip, frame_bytes, &is_safepoint)? {
            Rule::Stack { return_address, saved_bp } => Some((return_address, saved_bp)),
            Rule::FramePointer => Some((u64::MAX, None)),
        };
        starts.map(rule).collect()
    }

    const SAFEPOINT: &[u8] = &[0xe8, 1, 0, 0, 0];
    const LEAF_CALL: &[u8] = &[0x41, 0xff, 0xd2];
    const PUSH_BP: &[u8] = &[0x55];
    const POP_BP: &[u8] = &[0x5d];
    const RETURN: &[u8] = &[0xc3];
    const GROW_32: &[u8] = &[0x48, 0x83, 0xec, 32];
    const SHRINK_32: &[u8] = &[0x48, 0x83, 0xc4, 32];

    #[test]
    fn knows_each_stage_of_a_compiled_frame() {
        let (push_ax, pop_ax): (&[u8], &[u8]) = (&[0x50], &[0x58]);
        let method = [PUSH_BP, GROW_32, push_ax, LEAF_CALL, pop_ax, SAFEPOINT, SHRINK_32, POP_BP, RETURN];
        let none = (0, None);
        let saved = (8, Some(0));
        let whole = (40, Some(32));
        let more = (48, Some(40));
        assert_eq!(rules(&method, Some(48)), [none, saved, whole, more, more, whole, whole, saved, none].map(Some));
        let stores_bp: [&[u8]; 3] = [&[0x48, 0x83, 0xec, 40], &[0x48, 0x89, 0x6c, 0x24, 32], SAFEPOINT];
        assert_eq!(rules(&stores_bp, Some(48)), [none, (40, None), whole].map(Some));
    }

    #[test]
    fn follows_a_stub_by_its_frame_pointer_and_gives_up_where_it_cannot_know() {
        let (set_bp, align, leave): (&[u8], &[u8], &[u8]) = (&[0x48, 0x8b, 0xec], &[0x48, 0x83, 0xe4, 0xf0], &[0xc9]);
        let by_pointer = (u64::MAX, None);
        let expected = [(0, None), (8, Some(0)), by_pointer, by_pointer, (0, None)];
        assert_eq!(rules(&[PUSH_BP, set_bp, align, leave, RETURN], None), expected.map(Some));
        assert_eq!(rules(&[align, RETURN], None)[0], None);
        assert_eq!(rules(&[&[0xe9, 0, 1, 0, 0]], Some(48)), [None]);
        assert_eq!(rules(&[&[0xff, 0xe0]], None), [None]);
    }
}
