//! The address ranges that count toward one metric. Each change to them is also added to the metric's deltas.

use memsampler_facts::{AddrRange, RangeMap};
use memsampler_recording::schema::Metric;
use rustc_hash::FxHashMap;

use crate::deltas::{Amount, Charge, MetricDeltas};

/// The limit on unfinished moves. Those whose second event was lost would otherwise pile up.
const MAX_MOVING: usize = 4096;

pub(crate) struct RangeMetric {
    metric: Metric,
    pub(crate) ranges: RangeMap<Charge>,
    moving: FxHashMap<u64, Vec<(AddrRange, Charge)>>,
}

impl RangeMetric {
    pub(crate) fn new(metric: Metric) -> Self {
        Self { metric, ranges: RangeMap::default(), moving: FxHashMap::default() }
    }

    /// Charges all of `range`, and credits whoever held any of it.
    pub(crate) fn charge(&mut self, deltas: &mut MetricDeltas, range: &AddrRange, charge: Charge) {
        self.release(deltas, range);
        self.fill(deltas, range, charge);
    }

    /// Charges the parts of `range` that nobody holds, and returns their bytes.
    pub(crate) fn fill(&mut self, deltas: &mut MetricDeltas, range: &AddrRange, charge: Charge) -> u64 {
        let mut bytes = 0;
        for gap in self.ranges.gaps(range) {
            bytes += gap.end - gap.start;
            deltas.add(self.metric, charge, Amount::of_range(&gap));
            self.ranges.insert(gap, charge);
        }
        bytes
    }

    pub(crate) fn release(&mut self, deltas: &mut MetricDeltas, range: &AddrRange) -> Vec<(AddrRange, Charge)> {
        let released = self.ranges.take(range);
        for (piece, charge) in &released {
            deltas.add(self.metric, *charge, -Amount::of_range(piece));
        }
        released
    }

    /// Removes `parts` until [`Self::end_move`] gives them their new address. With `copy`, they also stay at the old
    /// one.
    pub(crate) fn begin_move(&mut self, deltas: &mut MetricDeltas, from: u64, parts: &[AddrRange], copy: bool) {
        let pieces: Vec<(AddrRange, Charge)> = parts.iter().flat_map(|part| self.release(deltas, part)).collect();
        if copy {
            for (piece, charge) in &pieces {
                self.charge(deltas, piece, *charge);
            }
        }
        if self.moving.len() >= MAX_MOVING {
            self.moving.clear();
        }
        self.moving.insert(from, pieces);
    }

    /// Replaces whatever is in `range` with the ranges that were moved away from `from`, which keep their stacks.
    pub(crate) fn end_move(&mut self, deltas: &mut MetricDeltas, from: u64, range: &AddrRange) {
        self.release(deltas, range);
        for (piece, charge) in self.moving.remove(&from).unwrap_or_default() {
            self.fill(deltas, &(piece.start - from + range.start..piece.end - from + range.start), charge);
        }
    }
}
