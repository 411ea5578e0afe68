//! How much of the target's memory a session may take. Lost events are better than a target that is killed for it.

use memsampler_process::{Cgroup, Process};

/// Nothing is sent until the whole list is in the buffer. This holds more than 400,000 methods.
const MAX_RUNDOWN_MEGABYTES: u64 = 256;
const MIN_RUNDOWN_MEGABYTES: u64 = 4;

/// The bytes that are left below the target's cgroup limit.
#[derive(Clone, Copy)]
pub(super) struct Room(u64);

impl Room {
    pub fn of(process: &Process) -> Self {
        Self(Cgroup::tightest_of(process).and_then(|group| group.room()).unwrap_or(u64::MAX))
    }

    pub fn live_megabytes(self, wanted: u32) -> u32 {
        ((self.0 / 4) >> 20).min(wanted.into()).max(1) as u32
    }

    pub fn rundown_megabytes(self) -> u32 {
        ((self.0 / 2) >> 20).clamp(MIN_RUNDOWN_MEGABYTES, MAX_RUNDOWN_MEGABYTES) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_shrink_with_the_room_down_to_a_floor() {
        let sizes = [0, 40 << 20, u64::MAX].map(Room).map(|room| (room.live_megabytes(16), room.rundown_megabytes()));
        assert_eq!(sizes, [(1, 4), (10, 20), (16, 256)]);
    }
}
