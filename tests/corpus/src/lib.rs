//! Programs with known answers, and the judging of memsampler's reports on them.
//!
//! `cargo xtask score`, the replay test and the tests of remedies share this. docs/internals/corpus.md has the method.

mod answers;
mod judge;
mod program;
mod report;

pub use answers::{Case, Grade, case, cases};
pub use judge::{Judgement, judge, judge_late};
pub use program::{Program, build, command, recordings};
pub use report::Report;
