//! What a snapshot of the managed heap costs.

pub fn run() {}
