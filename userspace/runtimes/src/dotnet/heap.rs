//! A snapshot of the managed heap.
