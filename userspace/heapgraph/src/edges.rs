//! Lists of edges, at four bytes and a bit for each edge.

use crate::bits::Bits;

/// The start of the empty list.
pub(crate) const NO_EDGES: u32 = u32::MAX;

/// A pointer to a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Edge(pub(crate) u32);

impl Edge {
    const WEAK: u32 = 1 << 31;
    /// A reference to an address that has no node.
    pub(crate) const DANGLING: Self = Self(u32::MAX);

    /// An edge that `is_weak` may be a stray or stale pointer, so the search follows it only after the others.
    #[inline]
    pub fn new(node: u32, is_weak: bool) -> Self {
        Self(if is_weak { node | Self::WEAK } else { node })
    }

    /// The node that it leads to.
    #[inline]
    pub fn node(self) -> u32 {
        self.0 & !Self::WEAK
    }

    /// Whether it may be a stray or stale pointer.
    #[inline]
    pub fn is_weak(self) -> bool {
        self.0 & Self::WEAK != 0
    }
}

/// Lists that lie one after the other. Each is known by its start.
#[derive(Default)]
pub(crate) struct EdgeLists {
    pub words: Vec<u32>,
    /// The last word of each list.
    ends: Bits,
}

impl EdgeLists {
    /// Makes a list of the words that were pushed from `start` on.
    #[inline]
    pub fn close(&mut self, start: usize) -> u32 {
        if start == self.words.len() {
            return NO_EDGES;
        }
        self.ends.insert(self.words.len() as u32 - 1);
        start as u32
    }

    #[inline]
    pub fn range(&self, start: u32) -> std::ops::Range<usize> {
        if start == NO_EDGES {
            return 0..0;
        }
        let last = (start..self.words.len() as u32).find(|&word| self.ends.contains(word)).unwrap_or(start);
        start as usize..last as usize + 1
    }
}
