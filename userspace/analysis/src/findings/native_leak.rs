//! `native-leak`: blocks from malloc, or mappings, keep growing.

pub(super) mod malloc;
pub(super) mod mappings;
mod trend;
mod unsampled;
