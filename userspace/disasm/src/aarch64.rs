//! arm64: where an instruction leads, and what it does to the stack pointer and the frame record.

use crate::instruction::{Class, ControlFlow, Instruction, Target};

/// Every instruction has this many bytes.
pub const INSTRUCTION_BYTES: u64 = 4;
/// The number of the frame pointer register.
pub const FRAME_POINTER: u32 = 29;
/// The number of the link register, which holds the return address.
pub const LINK: u32 = 30;
const STACK_POINTER: u32 = 31;

const RET: u32 = 0xd65f_03c0;
const NOP: u32 = 0xd503_201f;
const BR_X17: u32 = 0xd61f_0220;

/// Where an instruction leads. Distances are in bytes, from the instruction itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// To the next one.
    Next,
    /// `b`.
    Jump(i64),
    /// `b.cond`, `cbz`, `tbz` and their like, which may also go on to the next.
    Branch(i64),
    /// `br`, through the register of this number.
    Indirect(u32),
    /// `bl` or `blr`.
    Call,
    /// `ret`.
    Return,
    /// `brk`, `hlt`, or the zeros between functions.
    Trap,
}

impl Flow {
    /// The forms that authenticate their target count as the plain ones.
    pub fn of(instruction: u32) -> Self {
        let distance = |lowest: u32, bits: u32| signed_field(instruction, lowest, bits) * 4;
        match instruction >> 24 {
            0x14..=0x17 => Self::Jump(distance(0, 26)),
            0x94..=0x97 => Self::Call,
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Self::Branch(distance(5, 19)),
            0x36 | 0x37 | 0xb6 | 0xb7 => Self::Branch(distance(5, 14)),
            0xd6 | 0xd7 => match instruction >> 21 & 7 {
                0 => Self::Indirect(instruction >> 5 & 31),
                1 => Self::Call,
                2 => Self::Return,
                _ => Self::Trap,
            },
            0xd4 if instruction >> 21 & 7 != 0 => Self::Trap,
            0 => Self::Trap,
            _ => Self::Next,
        }
    }
}

/// The whole instructions in `code`.
pub fn instructions(code: &[u8]) -> impl Iterator<Item = u32> + Clone {
    code.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

/// What an instruction does to the stack pointer and the frame record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StackEffect {
    /// It loads or stores one register or a pair, at an address that is relative to the stack pointer.
    Transfer(Transfer),
    /// It adds a constant to the stack pointer.
    AdjustSp(i64),
    /// It computes the stack pointer from another register.
    SetSp,
    /// It computes the frame pointer from the stack pointer, as a prologue does.
    SetFramePointer,
}

impl StackEffect {
    /// Returns `None` if the instruction has none of these effects.
    pub fn of(instruction: u32) -> Option<Self> {
        if instruction & 0xff80_03ff == 0x9100_0000 | STACK_POINTER << 5 | FRAME_POINTER {
            Some(Self::SetFramePointer)
        } else if instruction & 0xbf80_03ff == 0x9100_03ff {
            // This is `add sp, sp, #n` or `sub sp, sp, #n`.
            let bytes = i64::from(field(instruction, 10, 12)) << (12 * field(instruction, 22, 1));
            Some(Self::AdjustSp(if field(instruction, 30, 1) == 0 { bytes } else { -bytes }))
        } else if instruction & 0xbf80_001f == 0x9100_001f || instruction & 0xbfe0_001f == 0x8b20_001f {
            Some(Self::SetSp)
        } else {
            Transfer::of(instruction).map(Self::Transfer)
        }
    }
}

/// A load or a store, of one register or a pair, at the stack pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Transfer {
    /// Whether it is a load.
    pub is_load: bool,
    /// The numbers of the registers. Only whole general registers are named.
    pub registers: [Option<u32>; 2],
    /// Where the first register goes, from the stack pointer as it was before the instruction.
    pub offset: i64,
    /// What it adds to the stack pointer.
    pub sp_change: i64,
}

impl Transfer {
    fn of(instruction: u32) -> Option<Self> {
        const POST_INDEX: u32 = 1;
        const OFFSET_ONLY: u32 = 2;
        let field = |lowest, bits| field(instruction, lowest, bits);
        let signed = |lowest, bits| signed_field(instruction, lowest, bits);
        let (mode, distance, registers) = match instruction >> 24 {
            _ if field(5, 5) != STACK_POINTER => return None,
            0xa8 | 0xa9 => (field(23, 2), 8 * signed(15, 7), [Some(field(0, 5)), Some(field(10, 5))]),
            0x6c | 0x6d => (field(23, 2), 8 * signed(15, 7), [None; 2]),
            0xac | 0xad => (field(23, 2), 16 * signed(15, 7), [None; 2]),
            0xf9 if field(23, 1) == 0 => (OFFSET_ONLY, 8 * i64::from(field(10, 12)), [Some(field(0, 5)), None]),
            0xf8 if field(21, 1) == 0 => (field(10, 2), signed(12, 9), [Some(field(0, 5)), None]),
            0xfc if field(21, 1) == 0 => (field(10, 2), signed(12, 9), [None; 2]),
            _ => return None,
        };
        let offset = if mode == POST_INDEX { 0 } else { distance };
        let sp_change = if mode % 2 == 1 { distance } else { 0 };
        Some(Self { is_load: field(22, 1) == 1, registers, offset, sp_change })
    }
}

/// The register that the instruction loads, if it is a 64-bit `ldr` of a literal or at a fixed offset.
pub fn loaded_register(instruction: u32) -> Option<u32> {
    let is_load = instruction >> 24 == 0x58 || instruction >> 22 == 0xf940_0000 >> 22;
    is_load.then_some(field(instruction, 0, 5))
}

pub(crate) fn decode(code: &[u8], address: u64) -> Option<Instruction> {
    const BL: u32 = 0b10_0101;
    let word = instructions(code).next().filter(|_| address.is_multiple_of(INSTRUCTION_BYTES))?;
    let at = |distance| address.wrapping_add_signed(distance);
    let flow = match Flow::of(word) {
        Flow::Next => ControlFlow::Next,
        Flow::Jump(distance) => ControlFlow::Jump(Target::Direct(at(distance))),
        Flow::Branch(distance) => ControlFlow::Branch(at(distance)),
        Flow::Indirect(_) => ControlFlow::Jump(Target::Computed),
        Flow::Call if word >> 26 == BL => ControlFlow::Call(Target::Direct(at(signed_field(word, 0, 26) * 4))),
        Flow::Call => ControlFlow::Call(Target::Computed),
        Flow::Return => ControlFlow::Return,
        Flow::Trap => ControlFlow::Trap,
    };
    let class = match flow {
        ControlFlow::Jump(Target::Direct(_)) | ControlFlow::Branch(_) => Class::RelativeJump,
        _ if word == RET => Class::PlainReturn,
        _ if word & 0xffff_ff3f == 0xd503_241f => Class::LandingPad,
        _ if word & 0x1f00_0000 == 0x1000_0000 => Class::PcRelativeAddress,
        _ if word == NOP || is_comparison(word) => Class::FlagsOnly,
        _ => Class::Other,
    };
    Some(Instruction { address, size: INSTRUCTION_BYTES, flow, class })
}

/// Whether it is `adds`, `subs` or `ands` into the zero register, with an immediate or with a register.
fn is_comparison(word: u32) -> bool {
    let compares = [(0x3f80_001f, 0x3100_001f), (0x3f00_001f, 0x2b00_001f)];
    let tests = [(0x7f80_001f, 0x7200_001f), (0x7f00_001f, 0x6a00_001f)];
    compares.into_iter().chain(tests).any(|(mask, bits)| word & mask == bits)
}

/// Decodes `adrp x16, page; ldr x17, [x16, offset]; add x16, x16, offset; br x17` as one jump.
pub(crate) fn decode_import_stub(code: &[u8], address: u64) -> Option<Instruction> {
    let words = code.as_chunks().0.first_chunk::<4>()?.map(u32::from_le_bytes);
    let [adrp, load, _, BR_X17] = words else { return None };
    let is_stub = adrp & 0x9f00_001f == 0x9000_0010 && load & 0xffc0_03ff == 0xf940_0211;
    if !is_stub || !address.is_multiple_of(INSTRUCTION_BYTES) {
        return None;
    }
    let pointer = page_of(adrp, address).wrapping_add(u64::from(field(load, 10, 12)) * 8);
    let flow = ControlFlow::Jump(Target::Pointer(pointer));
    Some(Instruction { address, size: 4 * INSTRUCTION_BYTES, flow, class: Class::Other })
}

/// The addresses formed by each `adrp` with an `add`, or with a 64-bit `ldr` or `str`, straight after it.
pub(crate) fn global_addresses(code: &[u8], address: u64) -> Vec<u64> {
    let pairs = instructions(code).zip(instructions(code).skip(1)).zip(0u64..);
    let formed = pairs.filter_map(|((adrp, next), index)| {
        (adrp & 0x9f00_0000 == 0x9000_0000 && field(adrp, 0, 5) == field(next, 5, 5)).then_some(())?;
        let scale = match next & 0xffc0_0000 {
            0x9100_0000 => 1,
            0xf900_0000 | 0xf940_0000 => 8,
            _ => return None,
        };
        let page = page_of(adrp, address.wrapping_add(index * INSTRUCTION_BYTES));
        Some(page.wrapping_add(u64::from(field(next, 10, 12)) * scale))
    });
    formed.collect()
}

/// The result of the `adrp` at `address`.
fn page_of(adrp: u32, address: u64) -> u64 {
    let pages = signed_field(adrp, 5, 19) << 2 | i64::from(field(adrp, 29, 2));
    (address & !0xfff).wrapping_add_signed(pages << 12)
}

fn field(instruction: u32, lowest: u32, bits: u32) -> u32 {
    instruction >> lowest & ((1 << bits) - 1)
}

/// As [`field`], for a two's complement number.
fn signed_field(instruction: u32, lowest: u32, bits: u32) -> i64 {
    i64::from((instruction << (32 - lowest - bits)) as i32 >> (32 - bits))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::Arch;

    fn decoded(words: &[u32]) -> Instruction {
        let code: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        Arch::Aarch64.decode_with_stubs(&code, 0x10_0100).unwrap()
    }

    #[test]
    fn reads_each_kind_of_jump() {
        let flow = |words: &[u32]| decoded(words).flow;
        assert_eq!(flow(&[0x17ff_fffe]), ControlFlow::Jump(Target::Direct(0x10_00f8)), "b");
        assert_eq!(flow(&[0x9400_0004]), ControlFlow::Call(Target::Direct(0x10_0110)), "bl");
        assert_eq!(flow(&[0x54ff_ffc1]), ControlFlow::Branch(0x10_00f8), "b.ne");
        assert_eq!(flow(&[0xb400_0060]), ControlFlow::Branch(0x10_010c), "cbz");
        assert_eq!(flow(&[0x37ff_ffe0]), ControlFlow::Branch(0x10_00fc), "tbnz");
        assert_eq!(flow(&[0xd63f_0020]), ControlFlow::Call(Target::Computed), "blr");
        let stub = [0xb000_0010, 0xf940_0611, 0x9100_2210, BR_X17];
        assert_eq!(flow(&stub), ControlFlow::Jump(Target::Pointer(0x10_1008)));
        let known = [
            (RET, ControlFlow::Return, Class::PlainReturn, "ret"),
            (0xd65f_0bff, ControlFlow::Return, Class::Other, "retaa"),
            (0xd503_245f, ControlFlow::Next, Class::LandingPad, "bti c"),
            (0xd503_233f, ControlFlow::Next, Class::Other, "paciasp"),
        ];
        for (word, flow, class, text) in known {
            let instruction = decoded(&[word]);
            assert_eq!((instruction.flow, instruction.class), (flow, class), "{text}");
        }
    }

    #[test]
    fn finds_the_addresses_of_globals() {
        // adrp x16, .+4096; ldr x17, [x16, #8]; adrp x16, .+4096; add x16, x16, #24
        let code = [0xb000_0010u32, 0xf940_0611, 0xb000_0010, 0x9100_6210].map(u32::to_le_bytes);
        assert_eq!(Arch::Aarch64.global_addresses(code.as_flattened(), 0x10_0100), [0x10_1008, 0x10_1018]);
    }

    #[test]
    fn agrees_with_the_assembler() {
        let known = [
            (0x17ff_fffe, Flow::Jump(-8), "b .-8"),
            (0x54ff_ffe1, Flow::Branch(-4), "b.ne .-4"),
            (0xb400_0880, Flow::Branch(272), "cbz x0, .+272"),
            (0xb7ff_ffc1, Flow::Branch(-8), "tbnz x1, #63, .-8"),
            (0x9400_0002, Flow::Call, "bl .+8"),
            (0xd63f_0040, Flow::Call, "blr x2"),
            (0xd61f_0160, Flow::Indirect(11), "br x11"),
            (0xd65f_03c0, Flow::Return, "ret"),
            (0xd65f_0bff, Flow::Return, "retaa"),
            (0xd420_0000, Flow::Trap, "brk #0"),
            (0xd400_0001, Flow::Next, "svc #0"),
            (0xa9bc_7bfd, Flow::Next, "stp x29, x30, [sp, #-64]!"),
        ];
        for (instruction, flow, text) in known {
            assert_eq!(Flow::of(instruction), flow, "{text}");
        }
    }
}
