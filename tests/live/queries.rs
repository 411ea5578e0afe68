//! Questions to a recording: metrics, filters, diffs and the verdict for CI.

mod caveats;
mod diffs;
mod filters;
pub mod made;
mod managed;
mod verdicts;
