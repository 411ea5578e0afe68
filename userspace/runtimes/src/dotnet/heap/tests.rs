//! Walks that no real runtime gives on demand.
