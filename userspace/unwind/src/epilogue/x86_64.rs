//! Follows the stack pointer to a `ret` or a tail call.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;

/// A method that takes longer to reach an exit is large enough to have a frame.
const MAX_INSTRUCTIONS: usize = 2000;
const WINDOW_BYTES: usize = 256;
const MAX_INSTRUCTION_BYTES: usize = 15;

/// An address, relative to a register as it is in the frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Slot {
    Sp(i64),
    Bp(i64),
}

impl Slot {
    fn plus(self, bytes: i64) -> Self {
        match self {
            Self::Sp(offset) => Self::Sp(offset.wrapping_add(bytes)),
            Self::Bp(offset) => Self::Bp(offset.wrapping_add(bytes)),
        }
    }

    pub(crate) fn address(self, sp: u64, bp: u64) -> u64 {
        match self {
            Self::Sp(offset) => sp.wrapping_add_signed(offset),
            Self::Bp(offset) => bp.wrapping_add_signed(offset),
        }
    }
}

/// Where a frame keeps its caller's state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rule {
    pub(crate) return_address: Slot,
    /// `None` if the register still holds the caller's value.
    pub(crate) saved_bp: Option<Slot>,
}

impl Rule {
    pub(crate) const FRAME_POINTER: Self = Self { return_address: Slot::Bp(8), saved_bp: Some(Slot::Bp(0)) };

    /// Whether it finds the same return address as the frame pointer does.
    pub(crate) fn is_usual(self, sp: u64, bp: u64) -> bool {
        self.return_address.address(sp, bp) == bp.wrapping_add(8)
    }
}

/// One way through the code.
#[derive(Clone, Copy)]
struct Path {
    ip: u64,
    /// The stack pointer, unless it was changed by an unknown amount.
    top: Option<Slot>,
    saved_bp: Option<Slot>,
    /// A jump that follows the release of stack is a tail call.
    released: bool,
    may_be_prologue: bool,
    /// Whether rbp still holds what it does in the frame.
    has_bp: bool,
}

enum Outcome {
    Continues,
    Found(Rule),
    DeadEnd,
}

/// The rule for the frame that goes on at `ip`. `read` fills a buffer with code and returns how much it could.
pub(crate) fn find_rule(ip: u64, is_leaf: bool, read: impl Fn(u64, &mut [u8]) -> usize) -> Option<Rule> {
    let mut paths = vec![Path {
        ip,
        top: Some(Slot::Sp(0)),
        saved_bp: None,
        released: false,
        may_be_prologue: is_leaf,
        has_bp: true,
    }];
    let mut seen = FxHashSet::default();
    let mut window = [0; WINDOW_BYTES];
    let mut window_start = 0;
    let mut filled = 0;
    while let Some(mut path) = paths.pop() {
        while seen.len() < MAX_INSTRUCTIONS && seen.insert(path.ip) {
            if path.ip.wrapping_sub(window_start).saturating_add(MAX_INSTRUCTION_BYTES as u64) > filled as u64 {
                window_start = path.ip;
                filled = read(path.ip, &mut window);
            }
            let code = &window[(path.ip - window_start) as usize..filled];
            let instruction = Decoder::with_ip(64, code, path.ip, DecoderOptions::NONE).decode();
            if instruction.flow_control() == FlowControl::ConditionalBranch {
                paths.push(Path { ip: instruction.near_branch_target(), ..path });
            }
            match path.step(&instruction) {
                Outcome::Continues => {}
                Outcome::Found(rule) => return Some(rule),
                Outcome::DeadEnd => break,
            }
        }
    }
    None
}

impl Path {
    fn step(&mut self, instruction: &Instruction) -> Outcome {
        let returns = |top: Option<Slot>, saved_bp| {
            top.map_or(Outcome::DeadEnd, |return_address| Outcome::Found(Rule { return_address, saved_bp }))
        };
        self.ip = instruction.next_ip();
        match instruction.flow_control() {
            FlowControl::Return => return returns(self.top, self.saved_bp),
            FlowControl::UnconditionalBranch if self.released => return returns(self.top, self.saved_bp),
            FlowControl::UnconditionalBranch => self.ip = instruction.near_branch_target(),
            // A stub jumps through a cell. A jump through a register in a method's body is a switch.
            FlowControl::IndirectBranch if self.released || instruction.is_ip_rel_memory_operand() => {
                return returns(self.top, self.saved_bp);
            }
            FlowControl::Call | FlowControl::IndirectCall => (self.released, self.may_be_prologue) = (false, false),
            FlowControl::ConditionalBranch => {}
            FlowControl::Next => match (instruction.mnemonic(), destination(instruction)) {
                (Mnemonic::Cmp | Mnemonic::Test, _) => {}
                (Mnemonic::Push, _) => self.shift(-8),
                (Mnemonic::Pop, register) => self.pop(register),
                (Mnemonic::Leave, _) => {
                    self.top = self.has_bp.then_some(Slot::Bp(0));
                    self.pop(Register::RBP);
                }
                (Mnemonic::Add, Register::RSP) if is_immediate(instruction) => {
                    self.shift(instruction.immediate(1) as i64)
                }
                (Mnemonic::Sub, Register::RSP) if is_immediate(instruction) => {
                    self.shift((instruction.immediate(1) as i64).wrapping_neg());
                }
                (_, Register::RSP) => self.top = self.copied_address(instruction),
                // Mono may keep a variable in rbp. It and V8 restore the register without a pop.
                (_, Register::RBP) if !copies_rsp(instruction) => self.overwrite_bp(instruction),
                // The prologue ends by pointing rbp at the saved rbp, which lies just below the return address.
                (_, Register::RBP) if self.may_be_prologue => {
                    return returns(self.copied_address(instruction).map(|record| record.plus(8)), None);
                }
                (_, Register::RBP) => return Outcome::DeadEnd,
                _ => {}
            },
            _ => return Outcome::DeadEnd,
        }
        Outcome::Continues
    }

    fn shift(&mut self, bytes: i64) {
        self.top = self.top.map(|top| top.plus(bytes));
        self.released = bytes > 0;
    }

    fn pop(&mut self, register: Register) {
        // What lies below the frame's stack pointer was pushed on this path, and is the register's present value.
        if register == Register::RBP && !matches!(self.top, Some(Slot::Sp(..0))) {
            self.saved_bp = self.top;
        }
        self.shift(8);
    }

    fn overwrite_bp(&mut self, instruction: &Instruction) {
        let is_load = instruction.mnemonic() == Mnemonic::Mov && instruction.memory_index() == Register::None;
        let slot = self.offset_from(instruction.memory_base(), instruction.memory_displacement64() as i64);
        self.saved_bp = slot.filter(|slot| is_load && !matches!(slot, Slot::Sp(..0)));
        self.has_bp = false;
    }

    /// The address that a `mov` or `lea` computes from rsp or rbp.
    fn copied_address(&self, instruction: &Instruction) -> Option<Slot> {
        let (base, offset) = match instruction.mnemonic() {
            Mnemonic::Mov if instruction.op1_kind() == OpKind::Register => (instruction.op1_register(), 0),
            Mnemonic::Lea if instruction.memory_index() == Register::None => {
                (instruction.memory_base(), instruction.memory_displacement64() as i64)
            }
            _ => return None,
        };
        self.offset_from(base, offset)
    }

    fn offset_from(&self, base: Register, offset: i64) -> Option<Slot> {
        match base {
            Register::RSP => self.top.map(|top| top.plus(offset)),
            Register::RBP => self.has_bp.then_some(Slot::Bp(offset)),
            _ => None,
        }
    }
}

fn destination(instruction: &Instruction) -> Register {
    let is_register = instruction.op_count() > 0 && instruction.op0_kind() == OpKind::Register;
    if is_register { instruction.op0_register().full_register() } else { Register::None }
}

fn copies_rsp(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Mov => instruction.op1_kind() == OpKind::Register && instruction.op1_register() == Register::RSP,
        Mnemonic::Lea => instruction.memory_base() == Register::RSP,
        _ => false,
    }
}

fn is_immediate(instruction: &Instruction) -> bool {
    matches!(instruction.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(hex: &str, is_leaf: bool) -> Option<(Slot, Option<Slot>)> {
        let code: Vec<u8> = hex.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();
        let read = |address: u64, buffer: &mut [u8]| {
            let rest = code.get(address.wrapping_sub(0x1000) as usize..).unwrap_or_default();
            let length = rest.len().min(buffer.len());
            buffer[..length].copy_from_slice(&rest[..length]);
            length
        };
        find_rule(0x1000, is_leaf, read).map(|rule| (rule.return_address, rule.saved_bp))
    }

    #[test]
    fn a_method_without_a_frame() {
        // inc eax; add rsp, 8; ret
        assert_eq!(rule("ff c0  48 83 c4 08  c3", false), Some((Slot::Sp(8), None)));
    }

    #[test]
    fn a_method_with_a_frame() {
        // add rsp, 0x28; pop rbx; pop rbp; ret
        assert_eq!(rule("48 83 c4 28  5b  5d  c3", false), Some((Slot::Sp(0x38), Some(Slot::Sp(0x30)))));
        // sub rsp, rax; lea rsp, [rbp-8]; pop rbx; pop rbp; jmp rax
        assert_eq!(rule("48 29 c4  48 8d 65 f8  5b  5d  ff e0", false), Some((Slot::Bp(8), Some(Slot::Bp(0)))));
    }

    #[test]
    fn a_method_with_a_variable_in_rbp() {
        // inc ebp; mov rbp, [rsp+8]; add rsp, 0x18; ret
        assert_eq!(rule("ff c5  48 8b 6c 24 08  48 83 c4 18  c3", false), Some((Slot::Sp(0x18), Some(Slot::Sp(8)))));
        // mov rbp, [rbp]; add rsp, 0x18; jmp rcx
        assert_eq!(rule("48 8b 6d 00  48 83 c4 18  ff e1", false), Some((Slot::Sp(0x18), Some(Slot::Bp(0)))));
        // inc ebp; leave; ret
        assert_eq!(rule("ff c5  c9  c3", false), None);
    }

    #[test]
    fn a_prologue_and_a_stub() {
        // push rbp; push rbx; sub rsp, 0x18; lea rbp, [rsp+0x20]
        assert_eq!(rule("55  53  48 83 ec 18  48 8d 6c 24 20", true), Some((Slot::Sp(0), None)));
        // The same after its first push.
        assert_eq!(rule("53  48 83 ec 18  48 8d 6c 24 20", true), Some((Slot::Sp(8), None)));
        // jmp [rip+0]
        assert_eq!(rule("ff 25 00 00 00 00", true), Some((Slot::Sp(0), None)));
    }

    #[test]
    fn dead_ends_are_passed_over() {
        // je +6; call; int3; pop rbx; ret
        assert_eq!(rule("74 06  e8 00 00 00 00  cc  5b  c3", false), Some((Slot::Sp(8), None)));
        // An endless loop, the next method's prologue, and no code at all.
        assert_eq!(rule("90  eb fd", false), None);
        assert_eq!(rule("55  48 89 e5  5d  c3", false), None);
        assert_eq!(rule("", true), None);
    }
}
