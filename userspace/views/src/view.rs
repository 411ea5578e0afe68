//! The part of a recording that a report is about, and the sums over it.

use std::time::Duration;

use memsampler_facts::SECOND;
use memsampler_recording::schema::{Changes, Interval, Label, Metric};
use memsampler_recording::{ProcessRecord, Recording, Tables};
use rustc_hash::FxHashMap;

use crate::coverage::Coverage;
use crate::{Format, metrics, units};

/// What a report should show.
#[derive(Debug, Clone, Default)]
pub struct Query {
    /// Absent for each format's own choice.
    pub metric: Option<Metric>,
    /// Only what was acquired from this time on.
    pub from: Option<Duration>,
    /// The state at this time.
    pub to: Option<Duration>,
    /// Only samples that have all these labels, themselves or through their process.
    pub labels: Vec<(String, String)>,
}

/// Why a recording cannot answer a query.
#[derive(Debug)]
pub struct QueryError(String);

impl std::fmt::Display for QueryError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for QueryError {}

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
        self.milli_objects.saturating_add(500) / 1000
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

pub(crate) fn rows_of(interval: &Interval, metric: Metric) -> impl Iterator<Item = Row> {
    fn at<T: Copy + Default>(column: &[T], index: usize) -> T {
        column.get(index).copied().unwrap_or_default()
    }
    let rows = |changes: &Changes| changes.values.len().max(changes.samples.len());
    interval.changes.iter().filter(move |changes| changes.metric == metric as i32).flat_map(move |changes| {
        (0..rows(changes)).map(|index| Row {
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
    })
}

/// One process of a recording, over a range of whole seconds.
pub struct View<'a> {
    pub(crate) recording: &'a Recording,
    pub(crate) record: &'a ProcessRecord,
    pub(crate) tables: &'a Tables,
    pub(crate) query: &'a Query,
    pub(crate) from: u64,
    pub(crate) to: u64,
    pub(crate) coverage: Coverage,
    sample_labels: Vec<&'a (String, String)>,
}

fn has(labels: &[Label], (key, value): &(String, String)) -> bool {
    labels
        .iter()
        .any(|label| label.key == *key && label.number.map_or(label.text == *value, |n| n.to_string() == *value))
}

impl<'a> View<'a> {
    /// Fails where the answer would be empty for a reason that the user should know.
    pub fn new(recording: &'a Recording, query: &'a Query) -> Result<Self, QueryError> {
        let fail = |message: String| Err(QueryError(message));
        let Some(record) = recording.processes.values().next() else {
            return fail("the recording ends before its first measurement; record again".into());
        };
        let whole_seconds = |time: Duration| time.as_secs_f64().round() as u64 * SECOND;
        let from = query.from.map_or(0, whole_seconds);
        let to = query.to.map_or(u64::MAX, whole_seconds).min(recording.duration);
        if query.from.is_some() && from >= to {
            let length = units::time(recording.duration);
            return fail(format!(
                "that range holds no whole second of this recording of {length}; change --from or --to"
            ));
        }
        if query.metric == Some(Metric::Cpu) && recording.header.cpu_period == 0 {
            return fail("this recording has no CPU samples; record with --cpu".into());
        }
        let describes_process = |wanted| has(&recording.header.labels, wanted) || has(&record.process.labels, wanted);
        let sample_labels = query.labels.iter().filter(|wanted| !describes_process(wanted)).collect();
        let coverage = Coverage::of(&record.timeline.events, from, to);
        Ok(Self { recording, record, tables: &recording.tables, query, from, to, coverage, sample_labels })
    }

    /// The metric of a format that shows just one.
    pub(crate) fn metric(&self) -> Metric {
        self.query.metric.unwrap_or(if self.coverage.was_watched() { Metric::MallocLive } else { Metric::Resident })
    }

    /// Why the report may be empty or partial, as far as `format` cannot say so itself.
    pub fn warnings(&self, format: Format) -> Vec<String> {
        let damage =
            self.recording.damage.as_ref().map(|damage| format!("the recording is read only in part: {damage}"));
        let about_malloc = self.malloc_caveat().filter(|_| metrics::is_malloc(self.metric()) && format != Format::Json);
        damage.into_iter().chain(about_malloc).filter(|_| format != Format::Text).collect()
    }

    pub(crate) fn malloc_caveat(&self) -> Option<String> {
        let bypass = self.frees_escape().then(|| {
            format!(
                "some frees bypass the shim, through a pointer that was bound before the attach such as a DllImport of libc, \
                 so malloc-live is too high and no leak is claimed; probes see every call: {}",
                self.malloc_command("probe", "15s")
            )
        });
        bypass.or_else(|| self.coverage.caveat())
    }

    pub(crate) fn intervals_until(&self, time: u64) -> impl Iterator<Item = &'a Interval> + use<'a> {
        self.record.intervals.iter().take_while(move |interval| interval.end <= time)
    }

    /// The first second in which memory counts as born in the range.
    pub(crate) fn first_born(&self) -> u32 {
        self.query.from.map_or(0, |_| (self.from / SECOND) as u32 + 1)
    }

    pub(crate) fn changes(&self, metric: Metric, time: u64, first_born: u32) -> impl Iterator<Item = Row> {
        let rows = self.intervals_until(time).flat_map(move |interval| rows_of(interval, metric));
        rows.filter(move |row| row.born >= first_born && self.has_labels(row))
    }

    fn has_labels(&self, row: &Row) -> bool {
        self.sample_labels.iter().all(|wanted| has(self.tables.labels(row.labels), wanted))
    }

    /// The metric's value for each stack and label set, largest first.
    pub(crate) fn rows(&self, metric: Metric) -> Vec<Row> {
        let (metric, time, first_born) = match (metric, self.peak_time()) {
            (Metric::MallocPeak, Some(peak)) if peak < self.from => (Metric::MallocLive, self.highest_second(), 0),
            (Metric::MallocPeak, _) => (metric, self.to, 0),
            _ => (metric, self.to, self.first_born()),
        };
        let mut sums: FxHashMap<(u32, u32), Sum> = FxHashMap::default();
        self.changes(metric, time, first_born)
            .for_each(|row| sums.entry((row.stack, row.labels)).or_default().add(row.sum));
        let left = sums.into_iter().filter(|(_, sum)| sum.value > 0 || sum.samples > 0);
        let mut rows: Vec<Row> = left.map(|((stack, labels), sum)| Row { stack, labels, born: 0, sum }).collect();
        rows.sort_unstable_by_key(|row| (std::cmp::Reverse(row.sum.value), row.stack, row.labels));
        rows
    }

    pub(crate) fn total(&self, metric: Metric) -> Sum {
        self.rows(metric).iter().map(|row| row.sum).collect()
    }

    pub(crate) fn peak_time(&self) -> Option<u64> {
        self.intervals_until(self.to).filter_map(|interval| interval.peak_time).last()
    }

    /// The exact peak is known only for the whole recording. Within a later range it is the highest whole second.
    fn highest_second(&self) -> u64 {
        let totals = self.intervals_until(self.to).scan(0, |total: &mut i64, interval| {
            *total =
                total.saturating_add(rows_of(interval, Metric::MallocLive).map(|row| row.sum).collect::<Sum>().value);
            Some((*total, interval.end))
        });
        totals.filter(|&(_, end)| end >= self.from).max().map_or(self.to, |(_, end)| end)
    }

    pub(crate) fn unnamed_managed_frames(&self) -> usize {
        let managed = memsampler_facts::FrameKind::Managed;
        self.tables.frames().iter().filter(|frame| frame.kind() == managed && frame.name.is_empty()).count()
    }
}
