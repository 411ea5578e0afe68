//! Bounded reads of the fields of the JVM's structures.

use memsampler_process::TargetMemory;

/// This is larger than any table of one method.
const MAX_READ: u64 = 4 << 20;
const MAX_TEXT: usize = 256;

/// Each field is read at an offset from a base, since either may be garbage and the sum must wrap.
pub(crate) trait Memory: TargetMemory {
    fn array<const N: usize>(&self, base: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(base.wrapping_add(offset), &mut bytes)?;
        Some(bytes)
    }

    fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.array(base, offset).map(u64::from_ne_bytes)
    }

    fn pointer(&self, base: u64, offset: u64) -> Option<u64> {
        self.word(base, offset).filter(|&pointer| pointer != 0)
    }

    fn int(&self, base: u64, offset: u64) -> Option<i32> {
        self.array(base, offset).map(i32::from_ne_bytes)
    }

    /// An `int` that may not be negative.
    fn count(&self, base: u64, offset: u64) -> Option<u64> {
        self.int(base, offset)?.try_into().ok()
    }

    fn short(&self, base: u64, offset: u64) -> Option<u64> {
        self.array(base, offset).map(|bytes| u16::from_ne_bytes(bytes).into())
    }

    fn flag(&self, base: u64, offset: u64) -> Option<bool> {
        self.array(base, offset).map(|[byte]| byte != 0)
    }

    /// As many of the bytes as can be read.
    fn some_bytes(&self, address: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length.min(MAX_READ) as usize];
        let count = self.read(address, &mut bytes);
        bytes.truncate(count);
        bytes
    }

    fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        (length <= MAX_READ).then(|| self.some_bytes(address, length)).filter(|bytes| bytes.len() as u64 == length)
    }

    /// As many words as can be read from `length` bytes.
    fn words(&self, address: u64, length: u64) -> Vec<u64> {
        self.some_bytes(address, length).as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect()
    }

    /// A C string, or the start of a long one.
    fn text(&self, address: u64) -> Option<String> {
        let mut bytes = [0; MAX_TEXT];
        let count = self.read(address, &mut bytes);
        let text = bytes[..count].split(|&byte| byte == 0).next().filter(|_| count > 0)?;
        Some(String::from_utf8_lossy(text).into_owned())
    }
}

impl<T: TargetMemory + ?Sized> Memory for T {}
