//! What memsampler knows about each allocator.
