//! V8's tables from a place in bytecode or machine code to a place in a script.

use crate::api::cursor::Cursor;

/// The bytecodes from 0 to this are prefixes, which widen the operands of the next one.
const LAST_PREFIX: u8 = 3;
/// An entry of the list of inlined calls has the call's position, and then the number of the function.
const INLINED_CALL_BYTES: usize = 16;

/// V8's `SourcePosition`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Position(u64);

impl Position {
    /// The number of characters before it in its script. V8's own code has positions of another kind.
    pub fn offset(self) -> Option<u32> {
        ((self.0 >> 1) as u32 % (1 << 30)).checked_sub(1).filter(|_| self.0 & 1 == 0)
    }

    /// Its number in the list of inlined calls, if it is within an inlined function.
    pub fn inlined_call(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// Each entry's offset in the code, and its position. A function's entry has the offset -1.
fn entries(table: &[u8]) -> impl Iterator<Item = (i64, Position)> {
    let mut cursor = Cursor::new(table);
    let mut signed = move || cursor.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
    let mut offset = -1i64;
    let mut position = 0u64;
    std::iter::from_fn(move || {
        // The sign says whether a statement begins here.
        let step = signed()?;
        offset = offset.checked_add(if step < 0 { !step } else { step })?;
        position = position.wrapping_add_signed(signed()?);
        Some((offset, Position(position)))
    })
}

/// The position of the instruction that holds `offset`.
pub(super) fn at(table: &[u8], offset: i64) -> Option<Position> {
    entries(table).take_while(|&(start, _)| start <= offset).last().map(|(_, position)| position)
}

/// Where the function with this bytecode begins.
pub(super) fn first(table: &[u8]) -> Option<Position> {
    entries(table).next().map(|(_, position)| position)
}

/// The position of an inlined call, and the callee's number among the literals unless it is the optimized function itself.
pub(super) fn inlined_call(calls: &[u8], number: usize) -> Option<(Position, Option<usize>)> {
    let mut cursor = Cursor::new(calls.get(number * INLINED_CALL_BYTES..)?);
    Some((Position(cursor.u64()?), usize::try_from(cursor.u32()? as i32).ok()))
}

/// The offset of the bytecode from which baseline code has its instruction at `offset`.
///
/// `lengths` has the bytes of machine code for the prologue, and then for each bytecode. `sizes` has the size of each
/// bytecode, for each of the three widths of operands.
pub(super) fn bytecode_of_baseline(lengths: &[u8], bytecode: &[u8], sizes: &[u8], offset: u64) -> Option<i64> {
    let mut lengths = Cursor::new(lengths);
    let mut end = lengths.varint()?;
    let mut current = -1;
    let mut next = 0;
    while end <= offset {
        end = end.checked_add(lengths.varint()?)?;
        current = next as i64;
        let first = *bytecode.get(next)?;
        let prefix_bytes = usize::from(first <= LAST_PREFIX);
        let width = prefix_bytes * (1 + usize::from(first % 2));
        let size = sizes.get(width * sizes.len() / 3 + usize::from(*bytecode.get(next + prefix_bytes)?))?;
        next += prefix_bytes + usize::from(*size);
    }
    Some(current)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_offset_has_the_position_of_the_last_entry_that_is_not_after_it() {
        // The entry at character 9, a statement at offset 2 and character 19, and an expression at 5 and 14.
        let table = [1, 40, 6, 40, 7, 19];
        let characters = [-1, 1, 2, 4, 5, 99].map(|offset| at(&table, offset).and_then(Position::offset));
        assert_eq!(characters, [9, 9, 19, 19, 14, 14].map(Some));
    }

    #[test]
    fn baseline_code_is_traced_through_wide_bytecodes() {
        let sizes = [[1, 1, 1, 1, 2], [1, 1, 1, 1, 3], [1, 1, 1, 1, 5]].concat();
        let bytecode = [4, 9, 0, 4, 9, 9, 1, 4, 9, 9, 9, 9, 4, 9];
        let found = [0, 10, 19, 20, 30, 49, 50].map(|at| bytecode_of_baseline(&[10; 5], &bytecode, &sizes, at));
        assert_eq!(found, [Some(-1), Some(0), Some(0), Some(2), Some(6), Some(12), None]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_table_is_survived(table: Vec<u8>, other: Vec<u8>, offset: u16) {
            let position = at(&table, offset.into());
            prop_assert!(position.is_none() || first(&table).is_some());
            let bytecode = bytecode_of_baseline(&table, &other, &other, offset.into());
            prop_assert!(bytecode.is_none_or(|found| found < other.len() as i64));
        }
    }
}
