//! Tells a block from a later one at its address, when its free may have gone unseen.

const WORDS: usize = 8;

/// A digest of each of a block's first words. It is never stored or shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint([u16; WORDS]);

impl Fingerprint {
    /// The bytes that it covers.
    pub const BYTES: usize = 8 * WORDS;

    /// Of the bytes at a block's address, whatever its size.
    pub fn of(bytes: &[u8; Self::BYTES]) -> Self {
        let words = bytes.as_chunks().0;
        // Only zero has the digest zero.
        let digest = |word: u64| ((word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16).max(u16::from(word != 0));
        Self(std::array::from_fn(|index| digest(u64::from_ne_bytes(words[index]))))
    }

    /// Whether a block of `size` bytes that had this fingerprint may be the one that has `later`.
    ///
    /// A live block changes too, so most of its words are enough. An allocator keeps its links in the first two words
    /// of a free block, and the next owner may leave the others as they were, so one of those two must be unchanged.
    pub fn matches(self, later: Self, size: u64) -> bool {
        let pairs = || self.0.iter().zip(later.0).take(((size / 8) as usize).clamp(1, WORDS));
        let in_use = pairs().filter(|(before, _)| **before != 0).count();
        let unchanged = pairs().filter(|(before, after)| **before != 0 && *before == after).count();
        if in_use == 0 {
            return pairs().all(|(_, after)| after == 0);
        }
        2 * unchanged >= in_use && pairs().take(2).any(|(before, after)| *before == after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(words: [u64; WORDS]) -> Fingerprint {
        Fingerprint::of(&words.map(u64::to_ne_bytes).as_flattened().try_into().unwrap())
    }

    #[test]
    fn a_block_that_is_linked_in_or_counted_stays_itself() {
        let node = of([7, 0, 1, 4, 5, 0, 0, 9]);
        assert!(node.matches(of([7, 8, 2, 4, 5, 3, 3, 9]), 64));
        assert!(node.matches(of([7, 0, 6, 6, 6, 6, 6, 6]), 16), "the rest is its neighbour's");
    }

    #[test]
    fn a_block_that_is_free_or_has_another_owner_does_not() {
        let node = of([7, 3, 1, 4, 5, 2, 2, 9]);
        assert!(!node.matches(of([8, 8, 1, 4, 5, 2, 2, 9]), 64));
        assert!(!node.matches(of([7, 3, 6, 6, 6, 6, 6, 6]), 64));
        assert!(!of([0; WORDS]).matches(node, 64));
    }
}
