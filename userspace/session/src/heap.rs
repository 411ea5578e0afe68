//! Snapshots of the managed heap, now or when conditions are met.
