//! `native-leak`: blocks from malloc are lost, or they or mappings keep growing.
//!
//! Each rule for blocks goes by one source, and the one that says most comes first: the samples, then the looks at the
//! heap, then the allocator's own count.

pub(super) mod counted;
pub(super) mod looked;
pub(super) mod mappings;
pub(super) mod sampled;
