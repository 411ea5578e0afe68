//! One process that is being recorded, alone or among others.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use memsampler_census::{Census, Reading};
use memsampler_facts::Change;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::Process;

use crate::Sink;
use crate::collector::Batch;
use crate::heap::Triggers;
use crate::hold::HoldGuard;
use crate::inbox::Delivery;
use crate::pipeline::Pipeline;

const RUNTIME_FILES: [&str; 2] = ["libcoreclr.so", "libjvm.so"];

/// Tells one followed process from every other, even one that had the same pid.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MemberId(pub(crate) u64);

pub(crate) struct Member {
    pub(crate) process: Arc<Process>,
    /// Before the hold, since a snapshot must end before the other streams do.
    pub(crate) triggers: Option<Triggers>,
    pub(crate) hold: HoldGuard,
    pub(crate) pipeline: Pipeline,
    has_made_code: bool,
}

/// The census that follows the hooks, so that nothing falls between the two. An exiting process has none.
pub(crate) fn first_census(census: &mut Census, process: &Process) -> Result<Option<Reading>> {
    let is_exiting = || process.wait_for_exit(Duration::from_secs(1));
    let reading = census.take().map(Some).or_else(|error| if is_exiting() { Ok(None) } else { Err(error) });
    reading.with_context(|| format!("cannot read the memory map of process {}", process.pid()))
}

impl Member {
    pub(crate) fn new(process: Arc<Process>, triggers: Option<Triggers>, hold: HoldGuard, pipeline: Pipeline) -> Self {
        Self { process, triggers, hold, pipeline, has_made_code: false }
    }

    pub(crate) fn take(&mut self, delivery: Delivery, sink: &mut impl Sink) {
        match delivery {
            Delivery::Batch(mut batch) => {
                self.react(&batch, sink);
                let facts = std::mem::take(&mut batch.facts);
                self.pipeline.add_batch(batch);
                self.pipeline.add_runtime_facts(facts, sink);
            }
            Delivery::Reading(reading) => {
                self.triggers.iter_mut().for_each(|triggers| triggers.rss(reading.rss()));
                self.pipeline.add_reading(reading);
            }
            Delivery::Notice(notice) => self.pipeline.add_notice(notice, sink),
        }
    }

    /// Does what cannot wait its turn in the queue.
    fn react(&mut self, batch: &Batch, sink: &mut impl Sink) {
        let hold = &self.hold.0;
        let changes = || batch.changes.iter().map(|(_, change, _)| change);
        let last_exec = batch.changes.iter().rfind(|(_, change, _)| *change == Change::Executed);
        let makes_code = |change: &Change| {
            matches!(
                change,
                Change::Protected { executable: true, .. } | Change::Mapped { executable: true, anonymous: true, .. }
            )
        };
        if let Some((time, ..)) = last_exec {
            self.has_made_code = false;
            hold.watcher(|watcher| watcher.restart_from(*time));
        } else if (!self.has_made_code && changes().any(makes_code))
            || batch.images.iter().any(|image| RUNTIME_FILES.contains(&image.mapping.file_name()))
        {
            self.has_made_code = true;
            hold.watcher(|watcher| watcher.look_again());
        } else if changes().any(Change::may_map_span_ring) {
            hold.watcher(|watcher| watcher.look_again());
        }
        if last_exec.is_some() || batch.has_library {
            hold.followed(|followed| followed.relocate(Duration::ZERO));
        }
        if let Some(error) = last_exec.and_then(|_| hold.followed(|followed| followed.resume_sampling().err())) {
            self.pipeline.journal.warn(format!("page faults and the CPU are no longer sampled: {error:#}"), sink);
        }
    }

    /// Tells the kernel side of the live samples, and reads its losses.
    pub(crate) fn meet_kernel(&mut self) {
        let (live, forgotten) = self.pipeline.journal.model.take_block_news();
        let losses = self.hold.0.followed(|followed| {
            followed.update_blocks(self.pipeline.applied_until, live, &forgotten);
            Some(followed.losses())
        });
        losses.into_iter().for_each(|losses| self.pipeline.set_losses(losses));
    }

    pub(crate) fn hear_runtime(&mut self, sink: &mut impl Sink) {
        let facts = self.hold.0.watcher(|watcher| watcher.drain());
        if let Some(triggers) = &mut self.triggers {
            for fact in &facts {
                if let RuntimeFact::Collected(collection) = fact {
                    triggers.collection(collection);
                }
            }
            self.pipeline.add_outcomes(triggers.poll(), sink);
        }
        self.pipeline.add_runtime_facts(facts, sink);
    }
}
