//! The total of each metric, and its changes in the current interval by the origin that is charged.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Neg};

use memsampler_facts::AddrRange;
use memsampler_recording::schema::{Changes, Metric};
use rustc_hash::FxHashMap;

use crate::origin::Origin;

/// Who acquired some memory, and in which second.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Charge {
    pub(crate) origin: Origin,
    pub(crate) born: u32,
}

/// One row of [`Changes`].
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Amount {
    pub(crate) value: i64,
    pub(crate) milli_objects: i64,
    pub(crate) samples: i64,
    pub(crate) variance: f64,
}

impl Amount {
    /// One occurrence, for a metric that counts samples or events.
    pub(crate) const ONE: Self = Self { value: 1, milli_objects: 0, samples: 1, variance: 0.0 };

    pub(crate) fn of_range(range: &AddrRange) -> Self {
        Self { value: (range.end - range.start) as i64, ..Self::default() }
    }

    /// Estimates what a sampled block stands for. Dividing by its chance of being sampled makes every sum unbiased.
    pub(crate) fn of_sample(size: u64, interval: u64) -> Self {
        let bytes = if size == 0 { 0 } else { size.max(interval) };
        let milli_objects = (bytes.max(1) as f64 * 1000.0 / size.max(1) as f64).round() as i64;
        Self { value: bytes as i64, milli_objects, samples: 1, variance: bytes as f64 * (bytes - size) as f64 }
    }

    pub(crate) fn is_zero(&self) -> bool {
        (self.value, self.milli_objects, self.samples) == (0, 0, 0)
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.value = self.value.wrapping_add(other.value);
        self.milli_objects = self.milli_objects.wrapping_add(other.milli_objects);
        self.samples += other.samples;
        self.variance += other.variance;
    }
}

impl Neg for Amount {
    type Output = Self;

    fn neg(self) -> Self {
        let value = self.value.wrapping_neg();
        let milli_objects = self.milli_objects.wrapping_neg();
        Self { value, milli_objects, samples: -self.samples, variance: -self.variance }
    }
}

#[derive(Default)]
struct MetricState {
    total: i64,
    changes: FxHashMap<Charge, Amount>,
}

#[derive(Default)]
pub(crate) struct MetricDeltas {
    metrics: BTreeMap<Metric, MetricState>,
}

impl MetricDeltas {
    pub(crate) fn add(&mut self, metric: Metric, charge: Charge, amount: Amount) {
        let state = self.metrics.entry(metric).or_default();
        state.total = state.total.wrapping_add(amount.value);
        *state.changes.entry(charge).or_default() += amount;
    }

    pub(crate) fn total(&self, metric: Metric) -> i64 {
        self.metrics.get(&metric).map_or(0, |state| state.total)
    }

    pub(crate) fn take_changes(&mut self) -> Vec<Changes> {
        let columns = |(&metric, state): (&Metric, &mut MetricState)| {
            let mut rows: Vec<(Charge, Amount)> = state.changes.drain().filter(|row| !row.1.is_zero()).collect();
            rows.sort_unstable_by_key(|row| row.0);
            (!rows.is_empty()).then(|| Changes {
                metric: metric.into(),
                stacks: column(&rows, |charge, _| charge.origin.stack),
                label_sets: column(&rows, |charge, _| charge.origin.labels),
                born: column(&rows, |charge, _| charge.born),
                values: column(&rows, |_, amount| amount.value),
                milli_objects: column(&rows, |_, amount| amount.milli_objects),
                samples: column(&rows, |_, amount| amount.samples),
                variances: column(&rows, |_, amount| amount.variance),
            })
        };
        self.metrics.iter_mut().filter_map(columns).collect()
    }
}

fn column<T: Default + PartialEq>(rows: &[(Charge, Amount)], field: impl Fn(&Charge, &Amount) -> T) -> Vec<T> {
    let values: Vec<T> = rows.iter().map(|(charge, amount)| field(charge, amount)).collect();
    if values.iter().all(|value| *value == T::default()) { Vec::new() } else { values }
}
