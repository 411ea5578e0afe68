//! Tells a real change from sampling noise.

use memsampler_recording::schema::Metric;

use crate::metrics;
use crate::rows::Sum;
use crate::view::View;

/// The chance that two recordings of the same behaviour show any change at all.
const FALSE_ALARMS: f64 = 0.01;
/// How many bytes one sampled page fault is taken to stand for, since recordings do not say.
const BYTES_OF_A_FAULT: f64 = 65536.0;

/// A value in two recordings. Every field can be summed over stacks.
#[derive(Debug, Clone, Copy, Default)]
pub struct Change {
    /// The value in the earlier recording.
    pub before: i64,
    /// The value in the later recording.
    pub after: i64,
    /// The change in thousandths of an object.
    pub milli_objects: i64,
    /// The variance that the difference would have if nothing had changed.
    pub variance: f64,
}

impl Change {
    /// `weights` are those of [`weight`], before and after.
    pub fn new(before: Sum, after: Sum, weights: [f64; 2]) -> Self {
        // A recording without a sample of the stack may have missed it, the more likely the coarser its samples are.
        let weight = |sum: Sum, usual: f64| if sum.value > 0 { sum.variance / sum.value as f64 } else { usual };
        let mean = (before.value as f64 + after.value as f64).max(0.0) / 2.0;
        let expected = mean * (weight(before, weights[0]) + weight(after, weights[1]));
        Self {
            before: before.value,
            after: after.value,
            milli_objects: after.milli_objects.saturating_sub(before.milli_objects),
            variance: expected.max(before.variance + after.variance),
        }
    }

    /// The sum of two changes.
    pub fn plus(self, other: Self) -> Self {
        Self {
            before: self.before.saturating_add(other.before),
            after: self.after.saturating_add(other.after),
            milli_objects: self.milli_objects.saturating_add(other.milli_objects),
            variance: self.variance + other.variance,
        }
    }

    /// The difference, which is positive for growth.
    pub fn delta(self) -> i64 {
        self.after.saturating_sub(self.before)
    }

    /// The difference, with its objects and its variance.
    pub fn as_sum(self) -> Sum {
        Sum { value: self.delta(), milli_objects: self.milli_objects, samples: 0, variance: self.variance }
    }

    /// Whether the difference is more than this many standard deviations.
    pub(crate) fn exceeds(self, deviations: f64) -> bool {
        self.delta().unsigned_abs() as f64 > deviations * self.variance.max(0.0).sqrt()
    }
}

impl FromIterator<Change> for Change {
    fn from_iter<I: IntoIterator<Item = Change>>(changes: I) -> Self {
        changes.into_iter().fold(Self::default(), Self::plus)
    }
}

/// What one sample stands for in the metrics that are recorded without a variance.
fn assumed_weight(metric: Metric) -> Option<f64> {
    match metric {
        Metric::Cpu => Some(1.0),
        Metric::Resident => Some(BYTES_OF_A_FAULT),
        _ => None,
    }
}

/// `sum` with the variance that its metric does not record.
pub(super) fn with_variance(metric: Metric, sum: Sum) -> Sum {
    assumed_weight(metric).map_or(sum, |weight| Sum { variance: weight * sum.value as f64, ..sum })
}

/// `sum` in a unit that is `factor` times smaller.
pub(super) fn scaled(sum: Sum, factor: f64) -> Sum {
    // A float cannot hold every value.
    let value = if factor == 1.0 { sum.value } else { (sum.value as f64 * factor).round() as i64 };
    Sum { value, variance: sum.variance * factor * factor, ..sum }
}

/// What one sample of `metric` usually stands for, or 0 if everything was counted.
pub(crate) fn weight(view: &View<'_>, metric: Metric) -> f64 {
    let measured = |metric| {
        let estimates: Sum = view.unfiltered_rows(metric).iter().map(|row| row.sum).filter(Sum::is_estimate).collect();
        estimates.variance / estimates.value.max(1) as f64
    };
    match assumed_weight(metric) {
        Some(weight) => weight,
        _ if metrics::is_malloc(metric) => {
            measured(Metric::MallocTotal).max(view.recording.header.sample_interval.unwrap_or(0) as f64)
        }
        _ => measured(metric),
    }
}

/// By how many standard deviations a change must stand out, when this many are looked at.
pub(crate) fn threshold(changes: usize) -> f64 {
    (2.0 * (changes.max(1) as f64 / FALSE_ALARMS).ln()).sqrt()
}
