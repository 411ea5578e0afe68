//! HotSpot's numbers of one to five bytes, and the tables of lines that use them.

pub(crate) struct Numbers<'a> {
    bytes: std::slice::Iter<'a, u8>,
    /// Since JDK 20 each byte is one higher, so that none is zero.
    bias: u32,
}

impl<'a> Numbers<'a> {
    pub fn new(bytes: &'a [u8], is_biased: bool) -> Self {
        Self { bytes: bytes.iter(), bias: is_biased.into() }
    }

    fn byte(&mut self) -> Option<u32> {
        self.bytes.next().map(|&byte| byte.into())
    }

    /// A byte of 192 or more is followed by another, which counts 64 times as much.
    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for place in 0..5 {
            let byte = self.byte()?;
            sum = sum.wrapping_add(byte.checked_sub(self.bias)? << (6 * place));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<u32> {
        self.unsigned().map(|folded| (folded >> 1) ^ (folded & 1).wrapping_neg())
    }
}

/// The line of the bytecode at `index`. The entries are differences, and need not be in order.
pub(crate) fn line_of(mut table: Numbers<'_>, index: u32) -> Option<u32> {
    let mut start = 0u32;
    let mut line = 0u32;
    let mut best = None;
    loop {
        let (bytecodes, lines) = match table.byte()? {
            0 => return best.map(|(_, line)| line),
            0xff => (table.signed()?, table.signed()?),
            both => (both >> 3, both & 7),
        };
        start = start.wrapping_add(bytecodes);
        line = line.wrapping_add(lines);
        if start == index {
            return Some(line);
        }
        if start < index && best.is_none_or(|(before, _)| before <= start) {
            best = Some((start, line));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_encodings() {
        let read = |bytes: &[u8], is_biased| Numbers::new(bytes, is_biased).unsigned();
        assert_eq!([read(&[191], false), read(&[192, 0], false), read(&[200, 3], false)], [191, 192, 392].map(Some));
        assert_eq!([read(&[1], true), read(&[191], true), read(&[192, 1], true)], [0, 190, 191].map(Some));
        assert_eq!([read(&[0], true), read(&[200], false)], [None, None]);
    }

    #[test]
    fn a_line_lasts_until_the_next_entry() {
        // Line 50 from 0, 52 from 4, and back to 49 from 10.
        let table = [0xff, 0, 100, 4 << 3 | 2, 0xff, 12, 5, 0];
        let lines = [0, 3, 4, 9, 10, 99].map(|index| line_of(Numbers::new(&table, false), index));
        assert_eq!(lines, [50, 50, 52, 52, 49, 49].map(Some));
        assert_eq!(line_of(Numbers::new(&table[..4], false), 9), None);
    }
}
