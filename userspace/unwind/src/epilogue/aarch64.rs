//! Follows the stack pointer to a `ret` or a tail call, and notes from where the link register is loaded on the way.

use memsampler_disasm::aarch64::{Flow, INSTRUCTION_BYTES, instructions};
use rustc_hash::FxHashSet;

/// A method that takes longer to reach an exit is large enough to have a frame.
const MAX_INSTRUCTIONS: usize = 2000;
const WINDOW_BYTES: usize = 256;
const FRAME_POINTER: u32 = 29;
const LINK: u32 = 30;
const STACK_POINTER: u32 = 31;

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

/// One way through the code.
#[derive(Clone, Copy, Default)]
struct Path {
    ip: u64,
    /// How far the stack pointer has moved.
    top: i64,
    link: Option<i64>,
    bp: Option<i64>,
    /// A call has replaced what the link register held.
    has_called: bool,
}

enum Outcome {
    Continues,
    Found(Rule),
    DeadEnd,
}

/// The rule for the frame that goes on at `ip`. `read` fills a buffer with code and returns how much it could.
pub(crate) fn find_rule(ip: u64, is_leaf: bool, read: impl Fn(u64, &mut [u8]) -> usize) -> Option<Rule> {
    let mut window = [0; WINDOW_BYTES];
    let mut window_start = 0;
    let mut filled = 0;
    let mut fetch = |ip: u64| {
        if ip.wrapping_sub(window_start) >= filled as u64 {
            window_start = ip;
            filled = read(ip, &mut window);
        }
        instructions(&window[ip.wrapping_sub(window_start) as usize..filled]).next()
    };
    let mut paths = vec![Path { ip, has_called: !is_leaf, ..Path::default() }];
    let mut seen = FxHashSet::default();
    while let Some(mut path) = paths.pop() {
        while seen.len() < MAX_INSTRUCTIONS && seen.insert(path.ip) {
            let (at, Some(instruction)) = (path.ip, fetch(path.ip)) else { break };
            path.ip = at.wrapping_add(INSTRUCTION_BYTES);
            let mut outcome = Outcome::Continues;
            match Flow::of(instruction) {
                Flow::Return => outcome = path.leave(),
                // A jump that follows the return address's load is a tail call.
                Flow::Jump(_) | Flow::Indirect(_) if path.link.is_some() => outcome = path.leave(),
                Flow::Indirect(register) if is_stub(register, at, &mut fetch) => outcome = path.leave(),
                Flow::Indirect(_) | Flow::Trap => break,
                Flow::Jump(distance) => path.ip = at.wrapping_add_signed(distance),
                Flow::Branch(distance) => paths.push(Path { ip: at.wrapping_add_signed(distance), ..path }),
                Flow::Call => (path.has_called, path.link) = (true, None),
                Flow::Next => outcome = path.step(instruction),
            }
            match outcome {
                Outcome::Continues => {}
                Outcome::Found(rule) => return Some(rule),
                Outcome::DeadEnd => break,
            }
        }
    }
    None
}

impl Path {
    fn leave(&self) -> Outcome {
        match self.link {
            None if self.has_called => Outcome::DeadEnd,
            link => Outcome::Found(Rule::Stack { link, bp: self.bp, size: self.top }),
        }
    }

    fn step(&mut self, instruction: u32) -> Outcome {
        let transfer = Transfer::of(instruction);
        let saves_link = transfer.as_ref().is_some_and(|found| !found.is_load && found.registers.contains(&Some(LINK)));
        let points_to_record = instruction & 0xff80_03ff == 0x9100_0000 | STACK_POINTER << 5 | FRAME_POINTER;
        if saves_link || points_to_record {
            // After a call that does not return, this is the next function.
            return if self.has_called { Outcome::DeadEnd } else { Outcome::Found(Rule::Prologue) };
        }
        if let Some(Transfer { is_load, registers, offset, shift }) = transfer {
            for (register, slot) in registers.into_iter().zip([self.top + offset, self.top + offset + 8]) {
                match register.filter(|_| is_load) {
                    Some(LINK) => self.link = Some(slot),
                    Some(FRAME_POINTER) => self.bp = Some(slot),
                    _ => {}
                }
            }
            self.top += shift;
        } else if instruction & 0xbf80_03ff == 0x9100_03ff {
            // `add sp, sp, #n` or `sub sp, sp, #n`.
            let bytes = i64::from(instruction >> 10 & 0xfff) << (12 * (instruction >> 22 & 1));
            self.top += if instruction >> 30 & 1 == 0 { bytes } else { -bytes };
        } else if [(0xbf80_001f, 0x9100_001f), (0xbfe0_001f, 0x8b20_001f)]
            .iter()
            .any(|(mask, bits)| instruction & mask == *bits)
        {
            // The stack pointer comes from another register.
            return Outcome::Found(Rule::FrameRecord);
        }
        Outcome::Continues
    }
}

/// A load or a store, of one register or a pair, at the stack pointer.
struct Transfer {
    is_load: bool,
    /// Only whole general registers are named.
    registers: [Option<u32>; 2],
    offset: i64,
    /// What it adds to the stack pointer.
    shift: i64,
}

impl Transfer {
    fn of(instruction: u32) -> Option<Self> {
        let field = |lowest: u32, bits: u32| instruction >> lowest & ((1 << bits) - 1);
        let signed = |lowest: u32, bits: u32| i64::from((instruction << (32 - lowest - bits)) as i32 >> (32 - bits));
        const AFTER: u32 = 1;
        const PLAIN: u32 = 2;
        let (mode, distance, registers) = match instruction >> 24 {
            _ if field(5, 5) != STACK_POINTER => return None,
            0xa8 | 0xa9 => (field(23, 2), 8 * signed(15, 7), [Some(field(0, 5)), Some(field(10, 5))]),
            0x6c | 0x6d => (field(23, 2), 8 * signed(15, 7), [None; 2]),
            0xac | 0xad => (field(23, 2), 16 * signed(15, 7), [None; 2]),
            0xf9 if field(23, 1) == 0 => (PLAIN, 8 * i64::from(field(10, 12)), [Some(field(0, 5)), None]),
            0xf8 if field(21, 1) == 0 => (field(10, 2), signed(12, 9), [Some(field(0, 5)), None]),
            0xfc if field(21, 1) == 0 => (field(10, 2), signed(12, 9), [None; 2]),
            _ => return None,
        };
        let offset = if mode == AFTER { 0 } else { distance };
        let shift = if mode % 2 == 1 { distance } else { 0 };
        Some(Self { is_load: field(22, 1) == 1, registers, offset, shift })
    }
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

    const LEAF: Option<Rule> = Some(Rule::Stack { link: None, bp: None, size: 0 });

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
