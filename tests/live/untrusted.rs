//! What a target can put in memsampler's way.
