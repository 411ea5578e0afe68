//! The header that precedes every block.

/// Chunks start at, and are sized in, multiples of this.
pub(super) const ALIGNMENT: u64 = 16;
/// The program's pointer is this far into its chunk.
pub(super) const HEADER: u64 = 16;
pub(super) const MIN_SIZE: u64 = 32;
/// No real size reaches this. It keeps a sum over every arena from overflowing.
pub(super) const MAX_SIZE: u64 = 1 << 46;

const PREV_INUSE: u64 = 1;
const IS_MMAPPED: u64 = 2;
const NON_MAIN_ARENA: u64 = 4;
const FLAGS: u64 = PREV_INUSE | IS_MMAPPED | NON_MAIN_ARENA;

#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    /// The size of the chunk before, if that is free. In a mapped block, the distance from the mapping's start.
    pub(super) previous_size: u64,
    size_and_flags: u64,
}

impl Header {
    pub(super) fn new([previous_size, size_and_flags]: [u64; 2]) -> Self {
        Self { previous_size, size_and_flags }
    }

    pub(super) fn size(self) -> u64 {
        self.size_and_flags & !FLAGS
    }

    /// Whether the chunk before is in a bin. Chunks in fastbins and thread caches count as in use.
    pub(super) fn follows_free(self) -> bool {
        self.size_and_flags & PREV_INUSE == 0
    }

    /// Whether this could be the header of a separately mapped block.
    pub(super) fn is_mapped(self) -> bool {
        self.size_and_flags & FLAGS == IS_MMAPPED && is_size(self.size())
    }

    /// Whether this could be the header of a chunk in an arena.
    pub(super) fn is_in_arena(self) -> bool {
        self.size_and_flags & IS_MMAPPED == 0 && is_size(self.size())
    }

    /// Whether this could be a chunk in a bin, which never follows another and never names its arena.
    pub(super) fn may_be_binned(self) -> bool {
        self.size_and_flags & FLAGS == PREV_INUSE && is_size(self.size())
    }

    /// Whether this is one of the bare headers that close a segment of an arena.
    pub(super) fn is_fencepost(self) -> bool {
        self.size() == HEADER || self.size_and_flags == PREV_INUSE
    }
}

pub(super) fn is_size(size: u64) -> bool {
    (MIN_SIZE..MAX_SIZE).contains(&size) && size.is_multiple_of(ALIGNMENT)
}
