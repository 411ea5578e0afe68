//! Measures what a rundown leaves behind in the target.

use memsampler_process::{Process, page_size};

use crate::dotnet::locate::DIAGNOSTICS_THREAD;

/// The process's memory at one moment.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    anonymous: u64,
    /// The memory that the diagnostics thread has faulted in so far, going by its minor page faults.
    touched_by_server: u64,
}

impl Footprint {
    pub fn of(process: &Process) -> Option<Self> {
        let status = process.status().ok()?;
        let anonymous = status.anonymous_rss? + status.swap.unwrap_or(0);
        let faults = process.thread_stat(process.find_thread(DIAGNOSTICS_THREAD)?).ok()?.minflt;
        Some(Self { anonymous, touched_by_server: faults * page_size() })
    }

    /// Estimates the memory that the rundown left behind. The program may have grown by itself meanwhile, so the growth
    /// is capped at what the diagnostics thread faulted in, less its buffer.
    pub fn kept_since(self, before: Self, buffered: u64) -> u64 {
        let touched = self.touched_by_server.saturating_sub(before.touched_by_server);
        self.anonymous.saturating_sub(before.anonymous).min(touched.saturating_sub(buffered))
    }
}
