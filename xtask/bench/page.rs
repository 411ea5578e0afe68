//! How large the HTML report is, and how soon it can be used.

pub fn run() {}
