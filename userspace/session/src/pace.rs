//! How promptly a fleet works when little happens, and how much it keeps of each member.

use std::time::Duration;

use memsampler_facts::{MILLISECOND, SECOND};

/// Up to this many processes of a service are each served as promptly as one alone.
pub(crate) const FEW: usize = 8;

/// The periods of a fleet's recurring work.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    /// How long the ring's reader waits for events before it sends an empty batch.
    pub(crate) idle_wait: Duration,
    /// The least nanoseconds between two batches that are not full. Each wakes the thread that builds the recordings.
    pub(crate) batch_period: u64,
    /// Nanoseconds between checks of a member's main thread, and between samples of its finalizer thread.
    pub(crate) check_period: u64,
    /// Whether a member without events goes without censuses and reads of its counters.
    pub(crate) skips_quiet_members: bool,
    /// Whether the intervals in which nothing changed are left out of its recording.
    pub(crate) skips_empty_intervals: bool,
    /// A member's share of the kernel side's table of sampled blocks.
    pub(crate) max_live_samples: usize,
}

impl Pace {
    /// For one process, whose user is watching.
    pub(crate) const ONE: Self = Self {
        idle_wait: Duration::from_millis(50),
        batch_period: 20 * MILLISECOND,
        check_period: SECOND,
        skips_quiet_members: false,
        skips_empty_intervals: false,
        max_live_samples: 56_000,
    };
    /// For many processes, most of which are quiet and must cost nothing.
    pub(crate) const MANY: Self = Self {
        idle_wait: Duration::from_millis(400),
        batch_period: 200 * MILLISECOND,
        check_period: 10 * SECOND,
        skips_quiet_members: true,
        skips_empty_intervals: true,
        max_live_samples: 7000,
    };
    /// For one of many workers, in a fleet whose user is watching and whose censuses therefore skip nobody.
    pub(crate) const WORKER: Self = Self { skips_empty_intervals: false, ..Self::MANY };
}
