//! Reads the strings that name code, and finds the lines of a script. No script's text is kept.

use memsampler_facts::text::printable;
use memsampler_process::TargetMemory;

use crate::v8::layout::{FIRST_NON_STRING, ONE_BYTE_STRING, STRING_REPRESENTATION};
use crate::v8::objects::Objects;
use crate::v8::words::{WORD, field, small_integer, word_at};

const SEQUENTIAL: u16 = 0;
const JOINED: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const FORWARDING: u16 = 5;
/// Marks an external string that has no pointer to its characters.
const UNCACHED: u16 = 16;
const MAX_INDIRECTIONS: usize = 4;
const MAX_NAME: usize = 1024;
/// The largest bundles of real programs have a few tens of megabytes.
const MAX_SCRIPT: usize = 64 << 20;
const PIECE: usize = 64 << 10;

/// Where the characters of a string are.
pub(super) struct Characters {
    address: u64,
    width: usize,
    count: usize,
}

impl Characters {
    /// `None` if they do not lie in one piece. V8 has made those of scripts and names so, in order to read them.
    pub fn of(objects: &Objects<'_>, mut string: u64) -> Option<Self> {
        let memory = objects.memory;
        let length_of = |string| Some((word_at(memory, string, 1)? >> 32) as usize);
        let count = length_of(string)?;
        let mut skipped = 0;
        for _ in 0..MAX_INDIRECTIONS {
            let instance_type = objects.instance_type(string).filter(|&number| number < FIRST_NON_STRING)?;
            let width = if instance_type & ONE_BYTE_STRING == 0 { 2 } else { 1 };
            let start = match instance_type & STRING_REPRESENTATION {
                SEQUENTIAL => string + 2 * WORD,
                EXTERNAL if instance_type & UNCACHED == 0 => word_at(memory, string, 3)?,
                representation @ (JOINED | SLICED | FORWARDING) => {
                    if representation == SLICED {
                        skipped += small_integer(word_at(memory, string, 3)?)?;
                    }
                    string = field(memory, string, 2)?;
                    continue;
                }
                _ => return None,
            };
            (skipped + count <= length_of(string)?).then_some(())?;
            return Some(Self { address: start.checked_add((skipped * width) as u64)?, width, count });
        }
        None
    }

    fn for_each(&self, memory: &dyn TargetMemory, mut visit: impl FnMut(u16)) -> Option<()> {
        let size = self.count * self.width;
        let mut buffer = vec![0; size.min(PIECE)];
        for start in (0..size).step_by(PIECE) {
            let piece = &mut buffer[..PIECE.min(size - start)];
            memory.read_exact(self.address.checked_add(start as u64)?, piece)?;
            match self.width {
                1 => piece.iter().for_each(|&byte| visit(byte.into())),
                _ => piece.as_chunks().0.iter().for_each(|&pair| visit(u16::from_ne_bytes(pair))),
            }
        }
        Some(())
    }

    /// The text of a function's or a script's name.
    pub fn name(&self, memory: &dyn TargetMemory) -> Option<String> {
        (self.count <= MAX_NAME).then_some(())?;
        let mut units = Vec::new();
        self.for_each(memory, |unit| units.push(unit))?;
        Some(printable(String::from_utf16_lossy(&units)))
    }

    /// The offset of the character that ends each line but the last.
    pub fn line_ends(&self, memory: &dyn TargetMemory) -> Option<Vec<u32>> {
        (self.count <= MAX_SCRIPT).then_some(())?;
        let mut ends = Vec::new();
        let mut offset = 0;
        let mut previous = 0;
        self.for_each(memory, |unit| {
            if (previous, unit) == (b'\r'.into(), b'\n'.into()) {
                ends.pop();
            }
            if matches!(unit, 0xa | 0xd | 0x2028 | 0x2029) {
                ends.push(offset);
            }
            previous = unit;
            offset += 1;
        })?;
        Some(ends)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_end_as_in_javascript_at_either_width() {
        let text = "a\r\nb\rc\n\nd\u{2028}e";
        let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_ne_bytes).collect();
        let ends = |bytes: &[u8], width, count| Characters { address: 0, width, count }.line_ends(&bytes);
        assert_eq!(ends(&wide, 2, 11), Some(vec![2, 4, 6, 7, 9]));
        assert_eq!(ends(text.as_bytes(), 1, 9), Some(vec![2, 4, 6, 7]));
        assert_eq!(ends(b"short", 1, 9), None);
    }
}
