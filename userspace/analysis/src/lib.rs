//! Works out what a recording shows: its culprits, findings, caveats, diffs and verdicts.
//!
//! Every result depends only on the recording and the [`Query`]. Nothing here does I/O or reads a clock, which this
//! crate's `clippy.toml` enforces, and nothing needs root, the target or its binaries.

mod advice;
pub mod attributor;
mod blame;
pub mod brief;
mod caveats;
pub mod cgroup;
pub mod contents;
pub mod context;
mod coverage;
pub mod culprit;
pub mod descriptions;
mod descriptors;
pub mod diff;
pub mod escape;
mod filter;
pub mod findings;
pub mod frames;
mod grouping;
pub mod groups;
mod hidden;
mod leak_check;
pub mod levels;
pub mod metrics;
pub mod notes;
pub mod opening;
pub mod outline;
pub mod paths;
mod query;
mod recorded;
pub mod relevance;
pub mod rows;
pub mod service;
mod spans;
pub mod stack_memo;
mod stack_sums;
pub mod summary;
mod suppressions;
#[cfg(test)]
mod synthetic;
mod view;
mod wrappers;

pub use coverage::Coverage;
pub use diff::Diff;
pub use escape::printable;
pub use hidden::Hidden;
pub use leak_check::LeakCheck;
pub use metrics::{METRICS, is_count, is_from_pprof, metric_name};
pub use query::{Pattern, Query, QueryError};
pub use service::ServiceView;
pub use suppressions::Suppressions;
pub use view::View;
