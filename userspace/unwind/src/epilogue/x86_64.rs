//! Follows the stack pointer to a `ret` or a tail call.

use memsampler_disasm::x86_64::{MAX_INSTRUCTION_BYTES, StackAddress, StackEffect, decode_with_effect};
use memsampler_disasm::{ControlFlow, Target};

use super::search::{CodeWindow, Outcome, search};

/// Where a frame keeps its caller's state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rule {
    pub(crate) return_address: StackAddress,
    /// `None` if the register still holds the caller's value.
    pub(crate) saved_bp: Option<StackAddress>,
}

impl Rule {
    pub(crate) const FRAME_POINTER: Self =
        Self { return_address: StackAddress::Bp(8), saved_bp: Some(StackAddress::Bp(0)) };

    /// Whether it finds the same return address as the frame pointer does.
    pub(crate) fn is_usual(self, sp: u64, bp: u64) -> bool {
        self.return_address.address(sp, bp) == bp.wrapping_add(8)
    }
}

/// What is known at one point of one path through the code. Addresses are relative to the frame's own registers.
#[derive(Clone, Copy)]
struct State {
    /// The stack pointer, unless it was changed by an unknown amount.
    sp: Option<StackAddress>,
    saved_bp: Option<StackAddress>,
    /// Whether the last change of the stack pointer released stack. A jump that follows is then a tail call.
    has_released: bool,
    may_be_prologue: bool,
    /// Whether rbp still holds what it does in the frame.
    has_bp: bool,
}

/// The rule for the frame that goes on at `ip`. `read` fills a buffer with code and returns how much it could.
pub(crate) fn find_rule(ip: u64, is_leaf: bool, read: impl Fn(u64, &mut [u8]) -> usize) -> Option<Rule> {
    let mut window = CodeWindow::new(read);
    let sp = Some(StackAddress::Sp(0));
    let state = State { sp, saved_bp: None, has_released: false, may_be_prologue: is_leaf, has_bp: true };
    search(ip, state, |ip, state| state.step(ip, window.at(*ip, MAX_INSTRUCTION_BYTES)))
}

fn found(return_address: Option<StackAddress>, saved_bp: Option<StackAddress>) -> Outcome<Rule> {
    return_address.map_or(Outcome::DeadEnd, |return_address| Outcome::Found(Rule { return_address, saved_bp }))
}

impl State {
    fn step(&mut self, ip: &mut u64, code: &[u8]) -> Outcome<Rule> {
        let Some((instruction, effect)) = decode_with_effect(code, *ip) else { return Outcome::DeadEnd };
        *ip = ip.wrapping_add(instruction.size);
        match instruction.flow {
            ControlFlow::Return => return found(self.sp, self.saved_bp),
            ControlFlow::Jump(_) if self.has_released => return found(self.sp, self.saved_bp),
            // A stub jumps through a pointer. A jump through a register in a method's body is a switch.
            ControlFlow::Jump(Target::Pointer(_)) => return found(self.sp, self.saved_bp),
            ControlFlow::Jump(Target::Computed) | ControlFlow::Trap => return Outcome::DeadEnd,
            ControlFlow::Jump(Target::Direct(target)) => *ip = target,
            ControlFlow::Branch(target) => return Outcome::Forks(target),
            ControlFlow::Call(_) => {
                self.has_released = false;
                self.may_be_prologue = false;
            }
            ControlFlow::Next => return effect.map_or(Outcome::Continues, |effect| self.apply(effect)),
        }
        Outcome::Continues
    }

    fn apply(&mut self, effect: StackEffect) -> Outcome<Rule> {
        match effect {
            StackEffect::AdjustSp(bytes) => self.adjust_sp(bytes),
            StackEffect::PopBp => self.pop_bp(),
            StackEffect::Leave => {
                self.sp = self.has_bp.then_some(StackAddress::Bp(0));
                self.pop_bp();
            }
            StackEffect::SetSp(address) => self.sp = self.resolve(address),
            // Mono may keep a variable in rbp. It and V8 restore the register without a pop.
            StackEffect::OverwriteBp(source) => {
                self.saved_bp = self.resolve(source).filter(|source| !matches!(source, StackAddress::Sp(..0)));
                self.has_bp = false;
            }
            // The prologue ends by pointing rbp at the saved rbp, which lies just below the return address.
            StackEffect::SetBpFromSp(record) if self.may_be_prologue => {
                return found(self.resolve(record).map(|record| record.plus(8)), None);
            }
            StackEffect::SetBpFromSp(_) => return Outcome::DeadEnd,
        }
        Outcome::Continues
    }

    fn adjust_sp(&mut self, bytes: i64) {
        self.sp = self.sp.map(|sp| sp.plus(bytes));
        self.has_released = bytes > 0;
    }

    fn pop_bp(&mut self) {
        // What lies below the frame's stack pointer was pushed on this path, and is the register's present value.
        if !matches!(self.sp, Some(StackAddress::Sp(..0))) {
            self.saved_bp = self.sp;
        }
        self.adjust_sp(8);
    }

    /// Turns an address that is relative to the registers at this point into one that is relative to the frame's.
    fn resolve(&self, address: Option<StackAddress>) -> Option<StackAddress> {
        match address? {
            StackAddress::Sp(offset) => self.sp.map(|sp| sp.plus(offset)),
            StackAddress::Bp(_) => address.filter(|_| self.has_bp),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::epilogue::search::reader_of;

    fn rule(hex: &str, is_leaf: bool) -> Option<(StackAddress, Option<StackAddress>)> {
        let code: Vec<u8> = hex.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();
        find_rule(0x1000, is_leaf, reader_of(&code)).map(|rule| (rule.return_address, rule.saved_bp))
    }

    #[test]
    fn a_method_without_a_frame() {
        // inc eax; add rsp, 8; ret
        assert_eq!(rule("ff c0  48 83 c4 08  c3", false), Some((StackAddress::Sp(8), None)));
    }

    #[test]
    fn a_method_with_a_frame() {
        // add rsp, 0x28; pop rbx; pop rbp; ret
        assert_eq!(
            rule("48 83 c4 28  5b  5d  c3", false),
            Some((StackAddress::Sp(0x38), Some(StackAddress::Sp(0x30))))
        );
        // sub rsp, rax; lea rsp, [rbp-8]; pop rbx; pop rbp; jmp rax
        assert_eq!(
            rule("48 29 c4  48 8d 65 f8  5b  5d  ff e0", false),
            Some((StackAddress::Bp(8), Some(StackAddress::Bp(0))))
        );
    }

    #[test]
    fn a_method_with_a_variable_in_rbp() {
        // inc ebp; mov rbp, [rsp+8]; add rsp, 0x18; ret
        assert_eq!(
            rule("ff c5  48 8b 6c 24 08  48 83 c4 18  c3", false),
            Some((StackAddress::Sp(0x18), Some(StackAddress::Sp(8))))
        );
        // mov rbp, [rbp]; add rsp, 0x18; jmp rcx
        assert_eq!(
            rule("48 8b 6d 00  48 83 c4 18  ff e1", false),
            Some((StackAddress::Sp(0x18), Some(StackAddress::Bp(0))))
        );
        // inc ebp; leave; ret
        assert_eq!(rule("ff c5  c9  c3", false), None);
    }

    #[test]
    fn a_prologue_and_a_stub() {
        // push rbp; push rbx; sub rsp, 0x18; lea rbp, [rsp+0x20]
        assert_eq!(rule("55  53  48 83 ec 18  48 8d 6c 24 20", true), Some((StackAddress::Sp(0), None)));
        // The same after its first push.
        assert_eq!(rule("53  48 83 ec 18  48 8d 6c 24 20", true), Some((StackAddress::Sp(8), None)));
        // jmp [rip+0]
        assert_eq!(rule("ff 25 00 00 00 00", true), Some((StackAddress::Sp(0), None)));
    }

    #[test]
    fn dead_ends_are_passed_over() {
        // je +6; call; int3; pop rbx; ret
        assert_eq!(rule("74 06  e8 00 00 00 00  cc  5b  c3", false), Some((StackAddress::Sp(8), None)));
        // An endless loop, the next method's prologue, and no code at all.
        assert_eq!(rule("90  eb fd", false), None);
        assert_eq!(rule("55  48 89 e5  5d  c3", false), None);
        assert_eq!(rule("", true), None);
    }
}
