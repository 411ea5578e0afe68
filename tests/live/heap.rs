//! Snapshots of the managed heap.
