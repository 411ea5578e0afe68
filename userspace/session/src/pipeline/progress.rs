//! The counts that are kept up to date while the recording runs.

use memsampler_capture::Losses;
use memsampler_recording::schema::Metric;

use super::Pipeline;

/// The numbers for a progress line.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// Resident bytes now.
    pub resident: i64,
    /// Bytes from malloc that were seen and not freed.
    pub malloc_live: i64,
    /// Stacks taken.
    pub samples: u64,
    /// Events and stacks lost.
    pub lost: u64,
    /// Whether the malloc probes run in bursts.
    pub bursting: bool,
}

impl Pipeline {
    pub(crate) fn set_losses(&mut self, losses: Losses) {
        let quality = &mut self.journal.quality;
        Losses {
            events: quality.lost_events,
            stacks: quality.lost_stacks,
            untracked_blocks: quality.untracked_blocks,
            forks: quality.forks,
            probe_cost: quality.probe_cost,
            mappings_unwatched: quality.mappings_unwatched,
            faults_unwatched: quality.faults_unwatched,
        } = losses;
    }

    pub(crate) fn progress(&self) -> Progress {
        Progress {
            resident: self.journal.model.total(Metric::Resident),
            malloc_live: self.journal.model.total(Metric::MallocLive),
            samples: self.journal.quality.samples,
            lost: self.journal.quality.lost_events + self.journal.quality.lost_stacks,
            bursting: self.bursting,
        }
    }
}
