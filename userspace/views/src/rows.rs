//! The rows of a metric, and their sums.

use memsampler_recording::schema::{Changes, Interval, Metric};

/// A sum of changes.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Sum {
    pub(crate) value: i64,
    pub(crate) milli_objects: i64,
    pub(crate) samples: i64,
    pub(crate) variance: f64,
}

impl Sum {
    pub(crate) fn add(&mut self, other: Self) {
        self.value = self.value.saturating_add(other.value);
        self.milli_objects = self.milli_objects.saturating_add(other.milli_objects);
        self.samples = self.samples.saturating_add(other.samples);
        self.variance += other.variance;
    }

    pub(crate) fn objects(&self) -> i64 {
        self.milli_objects.saturating_add(500).div_euclid(1000)
    }

    /// Whether it comes from samples.
    pub(crate) fn is_estimate(&self) -> bool {
        self.margin() >= 1.0
    }

    /// Half the width of the 95% confidence interval.
    pub(crate) fn margin(&self) -> f64 {
        1.96 * self.variance.max(0.0).sqrt()
    }
}

impl FromIterator<Sum> for Sum {
    fn from_iter<I: IntoIterator<Item = Sum>>(sums: I) -> Self {
        let mut total = Self::default();
        sums.into_iter().for_each(|sum| total.add(sum));
        total
    }
}

/// One change to one stack, or the sum of its changes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Row {
    pub(crate) stack: u32,
    pub(crate) labels: u32,
    pub(crate) born: u32,
    pub(crate) sum: Sum,
}

pub(crate) fn rows_in(changes: &Changes) -> impl Iterator<Item = Row> {
    fn at<T: Copy + Default>(column: &[T], index: usize) -> T {
        column.get(index).copied().unwrap_or_default()
    }
    (0..changes.values.len().max(changes.samples.len())).map(|index| Row {
        stack: at(&changes.stacks, index),
        labels: at(&changes.label_sets, index),
        born: at(&changes.born, index),
        sum: Sum {
            value: at(&changes.values, index),
            milli_objects: at(&changes.milli_objects, index),
            samples: at(&changes.samples, index),
            variance: at(&changes.variances, index),
        },
    })
}

/// All of an interval's changes to `metric`, whatever the query.
pub(crate) fn rows_of(interval: &Interval, metric: Metric) -> impl Iterator<Item = Row> {
    interval.changes.iter().filter(move |changes| changes.metric == metric as i32).flat_map(rows_in)
}
