//! What a span costs.

pub fn run() {}
