//! How reports scale with the recording.

pub fn run() {}
