//! The functions that are running at a call in Maglev's code.
//!
//! In Node 24 that compiler keeps no positions. But for each call it describes the interpreter's frames that would replace
//! its own, and V8 makes its own stack traces from those descriptions. This reads the format of that one version.

use crate::api::cursor::Cursor;

pub(super) const VERSION: (u32, u32) = (13, 6);

/// The number of operands of each instruction. A byte beyond these stands for a short `MATCH`.
const OPERANDS: [usize; 45] = [
    6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3, 3, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0,
    1, 1, 1, 1, 1, 2, 1,
];
/// The instructions up to these begin an interpreted frame, and any frame.
const LAST_INTERPRETED: u8 = 1;
const LAST_FRAME: u8 = 10;
const BEGIN: [u8; 2] = [14, 15];
/// The next so many instructions are the same as in an earlier translation.
const MATCH: u8 = 44;
const MAX_INSTRUCTIONS: usize = 1 << 16;
/// The table of safepoints has four numbers before its entries.
pub(super) const SAFEPOINTS_HEADER: usize = 16;

/// An opcode and its first two operands.
type Instruction = (u8, [u64; 2]);

/// The bytes of the entries that follow this header of a table of safepoints.
pub(super) fn safepoint_bytes(header: &[u8]) -> Option<usize> {
    let (count, sizes) = safepoint_format(header)?;
    count.checked_mul(sizes.iter().sum())
}

/// The number of entries, and the bytes of each one's address, its deoptimization point, and the rest.
fn safepoint_format(header: &[u8]) -> Option<(usize, [usize; 3])> {
    let mut cursor = Cursor::new(header);
    let count = cursor.skip(4)?.u32()? as usize;
    let format = cursor.u32().filter(|format| format & 1 == 1)? as usize;
    let [registers, address, point] = [1, 4, 7].map(|shift| format >> shift & 7);
    Some((count, [address, point, address + 1 + registers]))
}

/// The number of the deoptimization point of the call that returns to `offset`.
pub(super) fn point_of_call(header: &[u8], entries: &[u8], offset: u64) -> Option<usize> {
    let (_, sizes @ [address, point, _]) = safepoint_format(header)?;
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte));
    let entry = entries.chunks_exact(sizes.iter().sum()).find(|entry| number(&entry[..address]) == offset)?;
    (number(&entry[address..address + point]) as usize).checked_sub(1)
}

fn instruction(cursor: &mut Cursor<'_>) -> Option<Instruction> {
    let opcode = cursor.u8()?;
    let Some(&count) = OPERANDS.get(usize::from(opcode)) else {
        return Some((MATCH, [u64::from(opcode) - OPERANDS.len() as u64, 0]));
    };
    let operands: Vec<u64> = (0..count).map(|_| cursor.varint()).collect::<Option<_>>()?;
    Some((opcode, [0, 1].map(|index| operands.get(index).copied().unwrap_or(0))))
}

/// The first two operands of the `BEGIN` at `start`, and the instructions up to the next one.
fn translation(all: &[u8], start: usize) -> Option<([u64; 2], Vec<Instruction>)> {
    let mut cursor = Cursor::new(all.get(start..)?);
    let (_, operands) = instruction(&mut cursor).filter(|(opcode, _)| BEGIN.contains(opcode))?;
    let following = std::iter::from_fn(|| instruction(&mut cursor)).take(MAX_INSTRUCTIONS);
    Some((operands, following.take_while(|(opcode, _)| !BEGIN.contains(opcode)).collect()))
}

/// Each interpreted frame of the translation at `start`, outermost first: its offset in the bytecode, and the number of its
/// function among the literals.
pub(super) fn frames(all: &[u8], start: usize) -> Option<Vec<(i64, usize)>> {
    let signed = |number: u64| if number & 1 == 0 { (number >> 1) as i64 } else { -((number >> 1) as i64) };
    let ([distance, frame_count], own) = translation(all, start)?;
    let (_, basis) = translation(all, start.checked_sub(distance as usize)?)?;
    let mut instructions = Vec::new();
    for one @ (opcode, [count, _]) in own {
        match opcode {
            MATCH => instructions.extend_from_slice(basis.get(instructions.len()..)?.get(..count as usize)?),
            _ => instructions.push(one),
        }
    }
    instructions.retain(|&(opcode, _)| opcode <= LAST_FRAME);
    (instructions.len() as i64 == signed(frame_count)).then_some(())?;
    let interpreted = instructions.into_iter().filter(|&(opcode, _)| opcode <= LAST_INTERPRETED);
    interpreted.map(|(_, [offset, literal])| Some((signed(offset), signed(literal).try_into().ok()?))).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_translation_is_completed_from_the_one_that_it_refers_to() {
        let first = [14, 0, 2, 2, 1, 16, 2, 0, 1, 38, 4, 40, 3];
        let second = [14, 13, 4, 4, 46, 37, 46, 0, 12, 0, 2, 1, 0, 2, 38, 8];
        let all = [&first[..], &second].concat();
        assert_eq!([frames(&all, 0), frames(&all, 13)], [Some(vec![(8, 1)]), Some(vec![(8, 1), (6, 0)])]);
        assert_eq!(frames(&all[..all.len() - 9], 13), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_bytes_are_survived(bytes in prop::collection::vec(0..60u8, 0..80), offset in 0..60u64) {
            let all = [&[14, 0], &bytes[..]].concat();
            prop_assert!(frames(&all, 0).is_none_or(|frames| frames.len() <= bytes.len()));
            prop_assert!(point_of_call(&bytes, &all, offset).is_none() || safepoint_bytes(&bytes).is_some());
        }
    }
}
