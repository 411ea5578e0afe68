//! Questions to a recording: metrics, filters, diffs and the verdict for CI.

mod diffs;
mod doubts;
mod filters;
pub mod made;
mod managed;
mod verdicts;
