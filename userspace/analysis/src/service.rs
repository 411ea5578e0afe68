//! Several processes as one service: one verdict, a row for each, and one recording that adds them up.
//!
//! Each process is judged on its own recording, by the same rules as one that is alone. Findings that are the same are
//! then joined. The stacks and the ledgers are summed into a recording of their own, which every format can show.

mod alike;
mod leak_check;
mod member;
mod merge;
mod spread;
mod tables;
#[cfg(test)]
mod tests;
mod totals;
mod verdict;
mod view;

pub use member::{Member, PID_LABEL};
pub use view::ServiceView;
