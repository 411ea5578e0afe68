//! How promptly a fleet works when little happens.

use std::time::Duration;

use memsampler_facts::SECOND;

/// The periods of a fleet's recurring work.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    /// How long the ring's reader waits for events before it sends an empty batch.
    pub(crate) idle_wait: Duration,
    /// Nanoseconds between checks of a member's main thread, and between samples of its finalizer thread.
    pub(crate) check_period: u64,
    /// Whether a member without events goes without censuses, reads of its counters and empty intervals.
    pub(crate) skips_quiet_members: bool,
}

impl Pace {
    /// For one process, whose user is watching.
    pub(crate) const ONE: Self =
        Self { idle_wait: Duration::from_millis(50), check_period: SECOND, skips_quiet_members: false };
    /// For many processes, most of which are quiet and must cost nothing.
    pub(crate) const MANY: Self =
        Self { idle_wait: Duration::from_millis(400), check_period: 10 * SECOND, skips_quiet_members: true };
}
