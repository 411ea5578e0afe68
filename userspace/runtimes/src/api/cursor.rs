//! Little-endian fields from untrusted bytes. Every read gives `None` past the end.

#[derive(Debug, Clone, Copy)]
pub(crate) struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn rest(self) -> &'a [u8] {
        self.0
    }

    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn skip(&mut self, count: usize) -> Option<&mut Self> {
        self.bytes(count)?;
        Some(self)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// A pointer of a process whose pointers take `size` bytes.
    pub fn pointer(&mut self, size: usize) -> Option<u64> {
        if size == 4 { self.u32().map(u64::from) } else { self.u64() }
    }

    /// Seven bits a byte, lowest first.
    pub fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    /// The bytes that follow a size of 16 bits.
    pub fn sized(&mut self) -> Option<Self> {
        let size = self.u16()?;
        self.bytes(size.into()).map(Self)
    }

    /// UTF-8 after its length as a varint.
    pub fn utf8(&mut self) -> Option<String> {
        let length = self.varint()?.try_into().ok()?;
        Some(String::from_utf8_lossy(self.bytes(length)?).into_owned())
    }

    /// UTF-8 after its length in 16 bits.
    pub fn short_utf8(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(self.sized()?.rest()).into_owned())
    }

    /// UTF-16 up to a NUL, as in events.
    pub fn string(&mut self) -> Option<String> {
        let units = self.0.chunks_exact(2).position(|unit| unit == [0, 0])?;
        let text = from_utf16(self.bytes(units * 2)?);
        self.skip(2)?;
        Some(text)
    }

    /// UTF-16 after its length, as in replies to commands.
    pub fn counted_string(&mut self) -> Option<String> {
        let units = self.u32()? as usize;
        let text = from_utf16(self.bytes(units.checked_mul(2)?)?);
        Some(text.trim_end_matches('\0').to_owned())
    }
}

fn from_utf16(bytes: &[u8]) -> String {
    let units = bytes.chunks_exact(2).map(|unit| u16::from_le_bytes([unit[0], unit[1]]));
    let mut text = String::with_capacity(bytes.len() / 2);
    text.extend(char::decode_utf16(units).map(|unit| unit.unwrap_or(char::REPLACEMENT_CHARACTER)));
    text
}
