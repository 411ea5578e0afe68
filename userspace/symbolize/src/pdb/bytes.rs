//! The numbers of ECMA-335 metadata. Every read gives `None` past the end.

/// The limit on a PDB or on an assembly's metadata. It is ten times the PDB of the C# compiler.
pub(crate) const MAX_BYTES: u64 = 128 << 20;

/// The bytes that are still to be read.
#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    /// The next `count` bytes.
    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// A little-endian number of `size` bytes, which is at most 4.
    pub fn number(&mut self, size: usize) -> Option<u32> {
        Some(self.take(size)?.iter().rfold(0, |value, &byte| value << 8 | u32::from(byte)))
    }

    /// A compressed number and its width in bits. The first byte's top bits say how many more follow.
    fn compressed(&mut self) -> Option<(u32, u32)> {
        let (size, bits) = match self.0.first()?.leading_ones() {
            0 => (1, 7),
            1 => (2, 14),
            2 => (4, 29),
            _ => return None,
        };
        let value = self.take(size)?.iter().fold(0, |value, &byte| value << 8 | u32::from(byte));
        Some((value & ((1 << bits) - 1), bits))
    }

    /// A compressed number.
    pub fn unsigned(&mut self) -> Option<u32> {
        self.compressed().map(|(value, _)| value)
    }

    /// The sign is rotated into the lowest bit.
    pub fn signed(&mut self) -> Option<i32> {
        self.compressed().map(|(value, bits)| (value >> 1) as i32 - ((value & 1) << (bits - 1)) as i32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The examples of ECMA-335 II.23.2.
    #[test]
    fn reads_compressed_numbers() {
        let unsigned = [&[0x7f][..], &[0xae, 0x57], &[0xc0, 0, 0x40, 0], &[0xdf, 0xff, 0xff, 0xff], &[0xe0], &[0x80]];
        let expected = [Some(0x7f), Some(0x2e57), Some(0x4000), Some(0x1fff_ffff), None, None];
        assert_eq!(unsigned.map(|bytes| Bytes(bytes).unsigned()), expected);
        let signed = [&[0x06][..], &[0x7b], &[0x80, 0x80], &[0x01], &[0x80, 0x01], &[0xc0, 0, 0, 0x01]];
        assert_eq!(signed.map(|bytes| Bytes(bytes).signed().unwrap()), [3, -3, 64, -64, -8192, -268_435_456]);
    }
}
