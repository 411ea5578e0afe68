//! A recording that does not grow with time: the last half minute is whole, and what is older has ever longer steps.
//!
//! Every stack's total stays exact, and the findings still see a trend over the whole run.

mod timeline;

use memsampler_facts::SECOND;
use memsampler_recording::schema::{Interval, Ledger};
use memsampler_recording::{Chunk, Recording, window};

/// Seconds that stay as they came. Rates need the last ten.
const RECENT: u64 = 30;
/// The older part has at most this many steps, and at least half as many.
const STEPS: u64 = 32;
const LEDGERS_PER_STEP: u64 = 4;
const FEWER_GCS: &str = "Of the older GCs top keeps only some full ones, so the counts of GCs are too low.";

/// Times up to `until` are known only to the `step`. Both are seconds, and the last step may be a partial one.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Grain {
    step: u64,
    until: u64,
}

impl Grain {
    /// It changes every so often, and each step is made of whole earlier ones.
    fn at(duration: u64) -> Self {
        let old = (duration / SECOND).saturating_sub(RECENT);
        let step = old.div_ceil(STEPS).next_power_of_two();
        let stride = step.min(16);
        if step == 1 { Self::default() } else { Self { step, until: old / stride * stride } }
    }

    /// The first second of the step. Rounded up, a block from before a gap in the watch would pass for a proven leak.
    fn birth(self, born: u32) -> u32 {
        match u64::from(born) {
            second if (1..=self.until).contains(&second) => ((second - 1) / self.step * self.step + 1) as u32,
            _ => born,
        }
    }

    /// Whether two times are both old and in the same one of a step's `parts`. The start stands alone.
    fn joins(self, one: u64, other: u64, parts: u64) -> bool {
        let part = |time: u64| time.div_ceil((self.step * SECOND / parts).max(1));
        one.max(other) <= self.until * SECOND && part(one) == part(other)
    }
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) recording: Recording,
    grain: Grain,
    lacks_collections: bool,
}

fn round_births(interval: &mut Interval, grain: Grain) {
    interval.changes.iter_mut().flat_map(|changes| &mut changes.born).for_each(|born| *born = grain.birth(*born));
}

fn thin_intervals(intervals: &mut Vec<Interval>, grain: Grain) {
    intervals.iter_mut().for_each(|interval| round_births(interval, grain));
    let steps = intervals.chunk_by_mut(|one, next| grain.joins(one.end, next.end, 1));
    *intervals = steps.filter_map(window::merge).collect();
}

fn thin_ledgers(ledgers: &mut Vec<Ledger>, grain: Grain) {
    ledgers.dedup_by(|later, kept| grain.joins(kept.time, later.time, LEDGERS_PER_STEP));
}

impl History {
    pub(crate) fn add(&mut self, mut chunk: Chunk) -> Result<(), &'static str> {
        match &mut chunk {
            // A release must find the birth that its acquisition now has.
            Chunk::Interval(interval) => round_births(interval, self.grain),
            // Their counts are in the intervals.
            Chunk::Timeline(timeline) => timeline.events.retain(|event| event.provider.is_empty()),
            _ => {}
        }
        self.recording.add(chunk)?;
        let grain = Grain::at(self.recording.duration);
        if std::mem::replace(&mut self.grain, grain) != grain {
            for record in self.recording.processes.values_mut() {
                thin_intervals(&mut record.intervals, grain);
                thin_ledgers(&mut record.ledgers, grain);
                self.lacks_collections |= timeline::thin(&mut record.timeline);
            }
        }
        for record in self.recording.processes.values_mut().filter(|_| self.lacks_collections) {
            let warnings = &mut record.quality.warnings;
            warnings.extend((!warnings.iter().any(|warning| warning == FEWER_GCS)).then(|| FEWER_GCS.to_owned()));
        }
        Ok(())
    }
}
