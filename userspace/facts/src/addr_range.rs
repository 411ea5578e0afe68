//! Ranges of virtual addresses.

/// A range of addresses.
pub type AddrRange = std::ops::Range<u64>;
