//! The exit status and the message for a target that the OOM killer took.

use std::process::ExitCode;

use anyhow::Result;
use memsampler_process::{OomCounter, Process};

/// The exit status, whether there is a report or only an error.
pub const OOM_KILLED: u8 = 5;

/// The target was killed before there was anything to report.
#[derive(Debug)]
pub struct OomKilled(u32);

impl std::fmt::Display for OomKilled {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "the OOM killer killed process {} before it could be measured; `memsampler agent` keeps the last minutes \
             before such a kill",
            self.0
        )
    }
}

impl std::error::Error for OomKilled {}

/// Runs `work`, and replaces its error if the OOM killer took `process`. A kill makes any step fail, with a reason that
/// would mislead.
pub fn with_kill_check<T>(process: &Process, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let watch = OomCounter::start(process);
    work().map_err(|error| if watch.was_killed(process) { OomKilled(process.pid()).into() } else { error })
}

/// The status of a command that has given its report.
pub fn status(was_killed: bool) -> ExitCode {
    if was_killed { ExitCode::from(OOM_KILLED) } else { ExitCode::SUCCESS }
}
