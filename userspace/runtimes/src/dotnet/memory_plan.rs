//! Limits how much of the target's memory the sessions may take. It is better to miss names than to get the target
//! killed.

use memsampler_facts::units::{plural, size};
use memsampler_process::{Headroom, Process};

const MIB: u64 = 1 << 20;
/// The first session makes the runtime set up its own event sources. That takes about 2 MB, or 6 MB where none of that
/// code is precompiled.
const SET_UP_BYTES: u64 = 6 * MIB;
/// The runtime takes no smaller buffer.
const SMALLEST_BUFFER: u64 = MIB;
/// Threads that the process must be able to start beside those of the sessions.
const SPARE_THREADS: u64 = 8;

/// What the sessions that are about to start may still take.
pub(super) struct MemoryPlan {
    pub headroom: Headroom,
    live_sessions: u64,
    /// The bytes that are left after the set-up and the smallest buffers.
    spare: u64,
}

impl MemoryPlan {
    /// Fails with the reason if the sessions' threads or even their smallest buffers do not fit, unless `is_forced`.
    pub fn new(process: &Process, live_sessions: u64, is_forced: bool) -> Result<Self, String> {
        // The rundown's session has a thread too.
        let threads = live_sessions + 1;
        if let Some(left) = process.threads_left().filter(|&left| left < threads + SPARE_THREADS && !is_forced) {
            return Err(format!(
                "its event streams need {}, and pids.max allows only {left} more",
                plural(threads, "thread")
            ));
        }
        Self::within(Headroom::of(process), live_sessions, is_forced)
    }

    fn within(headroom: Headroom, live_sessions: u64, is_forced: bool) -> Result<Self, String> {
        let needed = SET_UP_BYTES + live_sessions * SMALLEST_BUFFER;
        if needed > headroom.spare() && !is_forced {
            return Err(format!("its event streams need {} in the process, but {headroom}", size(needed)));
        }
        Ok(Self { spare: headroom.spare().saturating_sub(needed), headroom, live_sessions })
    }

    pub fn spare(&self) -> u64 {
        self.spare
    }

    pub fn reserve(&mut self, bytes: u64) {
        self.spare = self.spare.saturating_sub(bytes);
    }

    /// The buffer of the next live session, which gets at most its equal share of what is left.
    pub fn take_buffer_megabytes(&mut self, wanted: u32) -> u32 {
        let share = self.spare / self.live_sessions.max(1);
        let extra = (u64::from(wanted) * MIB).saturating_sub(SMALLEST_BUFFER).min(share) / MIB * MIB;
        self.reserve(extra);
        self.live_sessions = self.live_sessions.saturating_sub(1);
        ((SMALLEST_BUFFER + extra) / MIB) as u32
    }
}

#[cfg(test)]
mod tests {
    use memsampler_process::Limit;
    use proptest::prelude::*;

    use super::*;

    fn headroom(left: u64) -> Headroom {
        Headroom { left, limit: Limit::Machine }
    }

    #[test]
    fn a_refusal_gives_the_figures() {
        let refusal = MemoryPlan::within(headroom(10 * MIB), 2, false).err().unwrap();
        assert!(refusal.contains("need 8.0 MiB") && refusal.contains("only 10.0 MiB is left"), "{refusal}");
        assert_eq!(MemoryPlan::within(headroom(10 * MIB), 2, true).unwrap().take_buffer_megabytes(16), 1);
        assert_eq!(MemoryPlan::within(headroom(u64::MAX), 2, false).unwrap().take_buffer_megabytes(16), 16);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn all_buffers_together_stay_within_a_third(left in 0..900 * MIB, wanted in prop::collection::vec(1..300u32, 1..5)) {
            if let Ok(mut plan) = MemoryPlan::within(headroom(left), wanted.len() as u64, false) {
                let taken: u64 = wanted.iter().map(|&wanted| u64::from(plan.take_buffer_megabytes(wanted)) * MIB).sum();
                prop_assert!(SET_UP_BYTES + taken <= left / 3);
            }
        }
    }
}
