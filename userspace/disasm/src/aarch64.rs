//! As much of the arm64 instruction set as it takes to follow a function's branches.

/// Every instruction has this many bytes.
pub const INSTRUCTION_BYTES: u64 = 4;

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
        let distance =
            |lowest: u32, bits: u32| i64::from((instruction << (32 - lowest - bits)) as i32 >> (32 - bits)) * 4;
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

#[cfg(test)]
mod tests {
    use super::*;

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
