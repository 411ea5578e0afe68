//! The three formats of the table from a code object's instructions to their lines.

use crate::api::cursor::Cursor;

/// The bytes of one instruction.
const UNIT: u32 = 2;
/// In 3.10, the change of line for instructions that have none.
const NO_LINE: i8 = -128;

/// The line of the instruction that is `offset` bytes into the code.
pub(super) fn line_at(minor: u8, table: &[u8], first_line: u32, offset: u32) -> Option<u32> {
    match minor {
        ..=9 => by_starts(table, first_line, offset),
        10 => by_ranges(table, first_line, offset),
        _ => by_locations(table, first_line, offset),
    }
}

/// Each pair is the distance to the start of the next line, and the change of line.
fn by_starts(table: &[u8], mut line: u32, offset: u32) -> Option<u32> {
    let mut start = 0;
    for &[distance, change] in table.as_chunks().0 {
        start += u32::from(distance);
        if start > offset {
            break;
        }
        line = line.checked_add_signed((change as i8).into())?;
    }
    Some(line)
}

/// Each pair is the length of a range, and the change of line for it.
fn by_ranges(table: &[u8], mut line: u32, offset: u32) -> Option<u32> {
    let mut end = 0;
    for &[length, change] in table.as_chunks().0 {
        let change = Some(change as i8).filter(|&change| change != NO_LINE);
        line = line.checked_add_signed(change.unwrap_or(0).into())?;
        end += u32::from(length);
        if end > offset {
            return change.map(|_| line);
        }
    }
    None
}

/// Each entry begins with the only kind of byte that has its top bit set, and which gives its form and its length.
fn by_locations(table: &[u8], mut line: u32, offset: u32) -> Option<u32> {
    let mut end = 0;
    for entry in table.chunk_by(|_, &next| next < 0x80) {
        let change = match entry[0] >> 3 & 15 {
            15 => None,
            13 | 14 => Some(signed_number(&entry[1..])?),
            form @ 10..=12 => Some(i32::from(form) - 10),
            _ => Some(0),
        };
        line = line.checked_add_signed(change.unwrap_or(0))?;
        end += UNIT * (u32::from(entry[0] & 7) + 1);
        if end > offset {
            return change.map(|_| line);
        }
    }
    None
}

/// It has six bits in each byte, and its sign in the lowest.
fn signed_number(bytes: &[u8]) -> Option<i32> {
    let mut cursor = Cursor::new(bytes);
    let mut number = 0u32;
    for shift in (0..30).step_by(6) {
        let byte = cursor.u8()?;
        number |= u32::from(byte & 63) << shift;
        if byte & 64 == 0 {
            let size = (number >> 1) as i32;
            return Some(if number & 1 == 0 { size } else { -size });
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_format_gives_the_lines_before_and_after_a_jump_back() {
        let lines = |minor, table: &[u8]| [0, 2, 4, 6].map(|offset| line_at(minor, table, 100, offset));
        assert_eq!(lines(9, &[0, 1, 2, 70, 4, 0xfe]), [101, 171, 171, 169].map(Some));
        assert_eq!(lines(10, &[2, 1, 2, 70, 2, 0x80, 2, 0xfe]), [Some(101), Some(171), None, Some(169)]);
        let locations = [0xd8, 4, 9, 0xf0, 64 | 12, 2, 0, 1, 1, 0xf8, 0xe8, 5];
        assert_eq!(lines(11, &locations), [Some(101), Some(171), None, Some(169)]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_table_has_a_line_beyond_its_end(minor in 10..=11u8, table: Vec<u8>, first_line: u32) {
            prop_assert_eq!(line_at(minor, &table, first_line, 255 * table.len() as u32), None);
        }
    }
}
