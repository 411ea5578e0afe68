//! A recording that does not grow with time: the last half minute is whole, and what is older has ever longer steps.
//!
//! Every stack's total stays exact, and the findings still see a trend over the whole run.

mod timeline;

use std::collections::{HashMap, VecDeque};

use memsampler_facts::SECOND;
use memsampler_recording::schema::{Contents, Interval, Ledger};
use memsampler_recording::{Chunk, Recording, window};

/// How many of the latest seconds keep their full resolution. Rates need the last ten.
const RECENT: u64 = 30;
/// The older part has at most this many steps, and at least half as many.
const STEPS: u64 = 32;
const LEDGERS_PER_STEP: u64 = 4;
const MAX_ENDED: usize = 64;
/// A look has thousands of rows, and a trend needs only a few looks.
const MAX_LOOKS: usize = 8;
const FEWER_GCS: &str = "Of the older GCs top keeps only some full ones, so the counts of GCs are too low.";

/// Times up to `until` are known only to the `step`. Both are seconds, and the last step may be a partial one.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Resolution {
    step: u64,
    until: u64,
}

impl Resolution {
    /// Returns the resolution for a recording of this duration. It changes only now and then, and each new step is made
    /// of whole earlier ones.
    fn at(duration: u64) -> Self {
        let old = (duration / SECOND).saturating_sub(RECENT);
        let step = old.div_ceil(STEPS).next_power_of_two();
        let stride = step.min(16);
        if step == 1 { Self::default() } else { Self { step, until: old / stride * stride } }
    }

    /// Rounds a birth down to the first second of its step. If it were rounded up, a block from before a gap in the
    /// watch would pass for a proven leak.
    fn round_birth(self, born: u32) -> u32 {
        match u64::from(born) {
            second if (1..=self.until).contains(&second) => ((second - 1) / self.step * self.step + 1) as u32,
            _ => born,
        }
    }

    /// Whether two times are both old and in the same one of a step's `parts`. The start stands alone.
    fn same_bucket(self, one: u64, other: u64, parts: u64) -> bool {
        let part = |time: u64| time.div_ceil((self.step * SECOND / parts).max(1));
        one.max(other) <= self.until * SECOND && part(one) == part(other)
    }
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) recording: Recording,
    thinning: Thinning,
    /// Each further process counts time from its own start.
    member_thinnings: HashMap<u32, Thinning>,
    /// The further processes whose recordings have ended, oldest first.
    ended: VecDeque<u32>,
}

/// How far the recording of one process has been thinned out.
#[derive(Default)]
struct Thinning {
    resolution: Resolution,
    lacks_collections: bool,
}

fn round_births(interval: &mut Interval, resolution: Resolution) {
    for born in interval.changes.iter_mut().flat_map(|changes| &mut changes.born) {
        *born = resolution.round_birth(*born);
    }
}

fn thin_intervals(intervals: &mut Vec<Interval>, resolution: Resolution) {
    for interval in intervals.iter_mut() {
        round_births(interval, resolution);
    }
    let steps = intervals.chunk_by_mut(|one, next| resolution.same_bucket(one.end, next.end, 1));
    *intervals = steps.filter_map(window::merge).collect();
}

fn thin_ledgers(ledgers: &mut Vec<Ledger>, resolution: Resolution) {
    ledgers.dedup_by(|later, kept| resolution.same_bucket(kept.time, later.time, LEDGERS_PER_STEP));
}

/// Keeps the first look and the last, and drops those whose neighbours are closest together.
fn thin_looks(looks: &mut Vec<Contents>) {
    while looks.len() > MAX_LOOKS {
        let gap_without = |index: &usize| looks[index + 1].time.saturating_sub(looks[index - 1].time);
        let Some(index) = (1..looks.len() - 1).min_by_key(gap_without) else { return };
        looks.remove(index);
    }
}

impl History {
    pub(crate) fn add(&mut self, chunk: Chunk) -> Result<(), &'static str> {
        let Chunk::Member(id, chunk) = chunk else { return self.thinning.add(&mut self.recording, chunk) };
        let is_last = matches!(*chunk, Chunk::End(_));
        self.member_thinnings.entry(id).or_default().add(self.recording.members.entry(id).or_default(), *chunk)?;
        if is_last {
            self.member_thinnings.remove(&id);
            self.ended.push_back(id);
        }
        Ok(())
    }

    /// Forgets the processes that exited longest ago, so that workers which come and go do not pile up.
    pub(crate) fn forget_oldest_exits(&mut self) {
        let excess = self.ended.len().saturating_sub(MAX_ENDED);
        for id in self.ended.drain(..excess) {
            self.recording.members.remove(&id);
        }
    }
}

impl Thinning {
    fn add(&mut self, recording: &mut Recording, mut chunk: Chunk) -> Result<(), &'static str> {
        match &mut chunk {
            // Births are rounded here too, so that a release still matches its acquisition, whose birth was rounded.
            Chunk::Interval(interval) => round_births(interval, self.resolution),
            // Provider events are dropped, since the intervals already hold their counts.
            Chunk::Timeline(timeline) => timeline.events.retain(|event| event.provider.is_empty()),
            _ => {}
        }
        recording.add(chunk)?;
        recording.processes.values_mut().for_each(|record| thin_looks(&mut record.contents));
        let resolution = Resolution::at(recording.duration);
        if std::mem::replace(&mut self.resolution, resolution) != resolution {
            for record in recording.processes.values_mut() {
                thin_intervals(&mut record.intervals, resolution);
                thin_ledgers(&mut record.ledgers, resolution);
                self.lacks_collections |= timeline::thin(&mut record.timeline);
            }
        }
        for record in recording.processes.values_mut().filter(|_| self.lacks_collections) {
            let warnings = &mut record.quality.warnings;
            if !warnings.iter().any(|warning| warning == FEWER_GCS) {
                warnings.push(FEWER_GCS.to_owned());
            }
        }
        Ok(())
    }
}
