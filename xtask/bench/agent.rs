//! What the agent costs.

pub fn run() {}
