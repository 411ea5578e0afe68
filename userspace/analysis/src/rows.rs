//! The rows of a metric, and their sums.

use memsampler_recording::schema::{Changes, Interval, Metric};

/// A sum of changes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sum {
    /// Bytes, nanoseconds or a count, depending on the metric.
    pub value: i64,
    /// Thousandths of a block or object, since a sample stands for a fraction.
    pub milli_objects: i64,
    /// The samples behind the value.
    pub samples: i64,
    /// The value's sampling variance.
    pub variance: f64,
}

impl Sum {
    /// Adds `other` without overflowing.
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.value = self.value.saturating_add(other.value);
        self.milli_objects = self.milli_objects.saturating_add(other.milli_objects);
        self.samples = self.samples.saturating_add(other.samples);
        self.variance += other.variance;
    }

    /// The blocks or objects, rounded.
    pub fn objects(&self) -> i64 {
        self.milli_objects.saturating_add(500).div_euclid(1000)
    }

    /// Whether it comes from samples.
    pub fn is_estimate(&self) -> bool {
        self.margin() >= 1.0
    }

    /// Half the width of the 95% confidence interval.
    pub fn margin(&self) -> f64 {
        1.96 * self.variance.max(0.0).sqrt()
    }
}

impl FromIterator<Sum> for Sum {
    fn from_iter<I: IntoIterator<Item = Sum>>(sums: I) -> Self {
        let mut total = Self::default();
        for sum in sums {
            total.add(sum);
        }
        total
    }
}

/// One change to one stack, or the sum of its changes.
#[derive(Debug, Clone, Copy)]
pub struct Row {
    /// The stack's number in the tables.
    pub stack: u32,
    /// The label set's number in the tables.
    pub labels: u32,
    /// The second in which the memory was acquired, counted from 1. It is 0 for older memory, and in a sum.
    pub born: u32,
    /// The amount.
    pub sum: Sum,
}

/// The rows in the columns of `changes`.
pub fn rows_in(changes: &Changes) -> impl Iterator<Item = Row> {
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
pub fn rows_of(interval: &Interval, metric: Metric) -> impl Iterator<Item = Row> {
    interval.changes.iter().filter(move |changes| changes.metric == metric as i32).flat_map(rows_in)
}

/// The sum of `rows`.
pub fn total(rows: &[Row]) -> Sum {
    rows.iter().map(|row| row.sum).collect()
}
