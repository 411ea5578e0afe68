//! The counts that are kept up to date while the recording runs.

use memsampler_capture::Losses;
use memsampler_recording::schema::Metric;

use super::Pipeline;

/// The numbers for a progress line.
#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    /// The processes that are being followed.
    pub processes: usize,
    /// Resident bytes now. A page that several of the processes share counts once.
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

impl Progress {
    /// The numbers of all these processes together.
    pub(crate) fn of_all(pipelines: &[&Pipeline]) -> Self {
        if let [only] = pipelines {
            return only.progress();
        }
        let mut sum = Self { processes: pipelines.len(), ..Self::default() };
        for pipeline in pipelines {
            let one = pipeline.progress();
            sum.resident += pipeline.sizes.proportional as i64;
            sum.malloc_live += one.malloc_live;
            sum.samples += one.samples;
            sum.lost += one.lost;
            sum.bursting |= one.bursting;
        }
        sum
    }
}

impl Pipeline {
    pub(super) fn apply_losses(&mut self, losses: Losses) {
        let quality = &mut self.builder.quality;
        quality.lost_events = losses.events;
        quality.lost_stacks = losses.stacks;
        quality.untracked_blocks = losses.untracked_blocks;
        quality.forks = losses.forks;
        quality.probe_cost = losses.probe_cost;
        quality.mappings_unwatched = losses.mappings_unwatched;
        quality.faults_unwatched = losses.faults_unwatched;
    }

    pub(crate) fn progress(&self) -> Progress {
        Progress {
            processes: 1,
            resident: self.builder.model.total(Metric::Resident),
            malloc_live: self.builder.model.total(Metric::MallocLive),
            samples: self.builder.quality.samples,
            lost: self.builder.quality.lost_events + self.builder.quality.lost_stacks,
            bursting: self.is_malloc_in_bursts,
        }
    }
}
