//! The sampler that runs inside a target, and how it gets there.
