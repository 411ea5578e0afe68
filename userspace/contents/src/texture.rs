//! Describes a block that has no name, by its size and by what its bytes look like.

/// This many bytes of a block are judged.
pub(crate) const SAMPLE: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Texture {
    Zeros,
    Pointers,
    Text,
    Binary,
}

impl Texture {
    /// Of `bytes` that are not all zero, and of which `pointers` words point to something.
    pub fn of(bytes: &[u8], pointers: usize) -> Self {
        let used_words = bytes.chunks(8).filter(|word| word.iter().any(|&byte| byte != 0)).count();
        if pointers > 0 && 4 * pointers >= used_words {
            return Self::Pointers;
        }
        let used = bytes.iter().filter(|&&byte| byte != 0).count();
        let letters = bytes.iter().filter(|&&byte| matches!(byte, b' '..=b'~' | b'\t' | b'\n' | b'\r')).count();
        // A string often has a few bytes of length before it.
        if letters >= 4 && 4 * letters >= 3 * used { Self::Text } else { Self::Binary }
    }

    /// Such as `text, 4 KiB each`. `size` comes from [`size_class`].
    pub fn describe(self, size: u64) -> String {
        let name = match self {
            Self::Zeros => "zeros",
            Self::Pointers => "pointers",
            Self::Text => "text",
            Self::Binary => "binary",
        };
        let scale = (size.max(1).ilog2() / 10).min(4);
        let unit = ["B", "KiB", "MiB", "GiB", "TiB"][scale as usize];
        format!("{name}, {} {unit} each", size as f64 / (1u64 << (10 * scale)) as f64)
    }
}

/// The nearest of four sizes for each doubling, so that rows are few. Small sizes stay as they are.
#[inline]
pub(crate) fn size_class(size: u64) -> u64 {
    if size <= 128 {
        return size;
    }
    let step = 1 << (size.ilog2() - 2);
    size.saturating_add(step / 2) / step * step
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descriptions_give_a_texture_and_a_round_size() {
        assert_eq!(Texture::of(b"\x05hello, world\0\0\0", 0).describe(size_class(4104)), "text, 4 KiB each");
        assert_eq!(Texture::of(&[1; 48], 2).describe(size_class(48)), "pointers, 48 B each");
        assert_eq!(Texture::of(&[1; 48], 0).describe(size_class(1_600_000)), "binary, 1.5 MiB each");
    }
}
