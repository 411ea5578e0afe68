//! The times at which a range on the page can begin and end.

use memsampler_analysis::View;
use memsampler_facts::{SECOND, units};
use serde_json::{Value, json};

/// No screen has more pixels across.
pub(super) const MAX_STEPS: u64 = 4000;
/// With fewer, a range would be of no use.
const MIN_STEPS: u64 = 10;
const ROUND_SECONDS: [u64; 9] = [1, 2, 5, 10, 30, 60, 120, 300, 600];

/// Edge 0 is the view's start, each further one is a step later, and the last is the view's end.
#[derive(Debug, Clone, Copy)]
pub(super) struct Grid {
    /// In seconds, like `length` and `step`.
    start: u64,
    length: u64,
    step: u64,
}

impl Grid {
    /// A grid of one step.
    pub(super) fn whole(view: &View<'_>) -> Self {
        let length = view.length().div_ceil(SECOND).max(1);
        Self { start: view.from / SECOND, length, step: length }
    }

    /// From the finest to the coarsest. There is at least one.
    pub(super) fn choices(view: &View<'_>) -> Vec<Self> {
        let whole = Self::whole(view);
        let steps = ROUND_SECONDS.into_iter().chain((0..40).map(|doublings| 1800 << doublings));
        let grids = steps.map(|step| Self { step, ..whole }).filter(|grid| grid.steps() <= MAX_STEPS);
        grids.take_while(|grid| grid.step == 1 || grid.steps() >= MIN_STEPS).collect()
    }

    fn steps(self) -> u64 {
        self.length.div_ceil(self.step)
    }

    pub(super) fn last_edge(self) -> u32 {
        self.steps() as u32
    }

    /// The first edge at or after the end of `second`, which counts from 1.
    pub(super) fn edge_after_second(self, second: u64) -> u32 {
        second.saturating_sub(self.start).div_ceil(self.step).min(self.steps()) as u32
    }

    /// The first edge at or after `time`.
    pub(super) fn edge_after(self, time: u64) -> u32 {
        self.edge_after_second(time.div_ceil(SECOND))
    }

    /// The time of each edge.
    pub(super) fn times(self, view: &View<'_>) -> impl Iterator<Item = u64> + use<> {
        let end = view.to;
        (0..=self.steps()).map(move |edge| (self.start + edge * self.step).saturating_mul(SECOND).min(end))
    }

    pub(super) fn describe(self, view: &View<'_>) -> Value {
        json!({
            "start": self.start,
            "end": units::seconds(view.to),
            "step": self.step,
            "steps": self.steps(),
            "hasFrom": view.query.from.is_some(),
            "hasTo": view.to < view.recording.duration,
        })
    }
}
