//! The part of a recording that a report is about, and the sums over it.

use std::cell::OnceCell;
use std::time::Duration;

use memsampler_facts::{SECOND, units};
use memsampler_recording::schema::{Event, Interval, Label, Metric};
use memsampler_recording::{ProcessRecord, Recording, Tables};

use crate::attributor::Attributor;
use crate::coverage::Coverage;
use crate::filter::Filter;
use crate::metrics::METRICS;
use crate::query::{Query, QueryError};
use crate::rows::{Row, Sum, rows_in, rows_of};
use crate::stack_sums::sum_by_stack;

/// One process of a recording, over a range of whole seconds.
pub struct View<'a> {
    /// The whole recording.
    pub recording: &'a Recording,
    /// The process that is shown.
    pub record: &'a ProcessRecord,
    /// The recording's frames, stacks and labels.
    pub tables: &'a Tables,
    /// What was asked for.
    pub query: &'a Query,
    /// The start of the range, in nanoseconds from the start of the recording.
    pub from: u64,
    /// The end of the range.
    pub to: u64,
    /// For how much of the range malloc was watched.
    pub coverage: Coverage,
    pub(crate) filter: Filter,
    pub(crate) attributor: Attributor<'a>,
    /// The part of `--where` that does not describe the process.
    pub(crate) sample_labels: Vec<&'a (String, String)>,
    /// The rows of each metric that has been asked for: all, and those that pass `--where`.
    sums: [[OnceCell<Vec<Row>>; 2]; METRICS.len()],
}

fn has_label(labels: &[Label], (key, value): &(String, String)) -> bool {
    labels.iter().any(|label| label.key == *key && label.value() == **value)
}

/// The value of [`Row::born`] for the second that begins at `time`.
pub(crate) fn second_after(time: u64) -> u32 {
    u32::try_from(time / SECOND + 1).unwrap_or(u32::MAX)
}

impl<'a> View<'a> {
    /// Fails where the answer would be empty for a reason that the user should know.
    pub fn new(recording: &'a Recording, query: &'a Query) -> Result<Self, QueryError> {
        let fail = |message: String| Err(QueryError(message));
        let Some(record) = recording.processes.values().next() else {
            return fail("the recording ends before its first measurement; record again".into());
        };
        if record.profile.is_some() && query.from.or(query.to).is_some() {
            return fail("the samples of a pprof file have no times; leave out --from and --to".into());
        }
        let whole_seconds = |time: Duration| (time.as_secs_f64().round() as u64).saturating_mul(SECOND);
        let from = query.from.map_or(0, whole_seconds);
        let to = query.to.map_or(u64::MAX, whole_seconds).min(recording.duration);
        if query.from.is_some() && from >= to {
            let length = units::time(recording.duration);
            return fail(format!(
                "that range holds no whole second of this recording of {length}; change --from or --to"
            ));
        }
        let describes_process =
            |wanted| has_label(&recording.header.labels, wanted) || has_label(&record.process.labels, wanted);
        let sample_labels = query.labels.iter().filter(|wanted| !describes_process(wanted)).collect();
        // With --from, no block is older than the recording.
        let has_earlier_gaps = query.from.is_none() && record.quality.has_earlier_gaps();
        let coverage = Coverage::of(&record.timeline.events, from, to, has_earlier_gaps);
        let tables = &recording.tables;
        let filter = Filter::new(&recording.tables, query);
        let attributor = Attributor::new(tables);
        let sums = Default::default();
        let view =
            Self { recording, record, tables, query, from, to, coverage, filter, attributor, sample_labels, sums };
        query.metric.and_then(|metric| view.missing_metric_note(metric)).map_or(Ok(view), fail)
    }

    /// The intervals from the start of the recording that end by `time`.
    pub fn intervals_until(&self, time: u64) -> impl Iterator<Item = &'a Interval> + use<'a> {
        self.record.intervals.iter().take_while(move |interval| interval.end <= time)
    }

    /// The first second in which memory counts as born in the range.
    pub fn first_born(&self) -> u32 {
        self.query.from.map_or(0, |_| second_after(self.from))
    }

    /// One interval's changes that the query shows, whenever they were born.
    pub fn changes_in(&self, interval: &Interval, metric: Metric) -> impl Iterator<Item = Row> {
        rows_of(interval, metric).filter(|row| self.selects(row))
    }

    fn unfiltered_changes(&self, metric: Metric, time: u64, first_born: u32) -> impl Iterator<Item = Row> {
        let rows = self.intervals_until(time).flat_map(move |interval| rows_of(interval, metric));
        let retained = self.snapshot().filter(|_| metric == Metric::GcLive).and_then(|heap| heap.retained.as_ref());
        rows.filter(move |row| row.born >= first_born).chain(retained.into_iter().flat_map(rows_in))
    }

    /// Whether a label set passes `--where`.
    pub fn has_labels(&self, set: u32) -> bool {
        self.sample_labels.iter().all(|wanted| has_label(self.tables.labels(set), wanted))
    }

    /// Whether a row passes the whole query.
    pub(crate) fn selects(&self, row: &Row) -> bool {
        self.has_labels(row.labels) && self.shows(row.stack)
    }

    /// The metric's value for each stack and label set that the query shows, largest first.
    pub fn rows(&self, metric: Metric) -> Vec<Row> {
        self.unfiltered_rows(metric).iter().filter(|row| self.shows(row.stack)).copied().collect()
    }

    /// The rows that the query shows, each as its stack, label set, value and objects.
    pub fn sums(&self, metric: Metric) -> impl Iterator<Item = (u32, u32, i64, i64)> + use<> {
        self.rows(metric).into_iter().map(|row| (row.stack, row.labels, row.sum.value, row.sum.objects()))
    }

    /// The rows before `--focus`, `--ignore` and `--suppressions`.
    pub(crate) fn unfiltered_rows(&self, metric: Metric) -> &[Row] {
        let all = self.all_rows(metric);
        if self.sample_labels.is_empty() {
            return all;
        }
        self.sums[metric as usize][1]
            .get_or_init(|| all.iter().filter(|row| self.has_labels(row.labels)).copied().collect())
    }

    /// The rows before any part of the query but the range.
    pub(crate) fn all_rows(&self, metric: Metric) -> &[Row] {
        self.sums[metric as usize][0].get_or_init(|| self.sum_up(metric))
    }

    /// The sum of all in the range that the query does not show.
    pub(crate) fn left_out(&self, metric: Metric) -> Sum {
        self.all_rows(metric).iter().filter(|row| !self.selects(row)).map(|row| row.sum).collect()
    }

    fn sum_up(&self, metric: Metric) -> Vec<Row> {
        let (metric, time, first_born) = match (metric, self.peak_time()) {
            (Metric::MallocPeak, Some(peak)) if peak < self.from => (Metric::MallocLive, self.highest_second(), 0),
            (Metric::MallocPeak, _) => (metric, self.to, 0),
            _ => (metric, self.to, self.first_born()),
        };
        let mut rows = sum_by_stack(self.tables, self.unfiltered_changes(metric, time, first_born));
        rows.retain(|row| row.sum.value > 0 || row.sum.samples > 0);
        rows.sort_unstable_by_key(|row| (std::cmp::Reverse(row.sum.value), row.stack, row.labels));
        rows
    }

    /// The sum of the rows that the query shows.
    pub fn total(&self, metric: Metric) -> Sum {
        self.unfiltered_rows(metric).iter().filter(|row| self.shows(row.stack)).map(|row| row.sum).collect()
    }

    /// The events that the program raised in the range, and that the query shows.
    pub fn provider_events(&self) -> impl Iterator<Item = &'a Event> {
        let raised =
            self.record.timeline.events.iter().filter(|event| !event.provider.is_empty() && event.duration.is_none());
        raised
            .filter(|event| event.time >= self.from && (event.time <= self.to || self.query.to.is_none()))
            .filter(|event| self.has_labels(event.label_set) && self.shows(event.stack))
    }

    /// When `malloc-live` was at its highest, up to the end of the range.
    pub fn peak_time(&self) -> Option<u64> {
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

    /// How many managed frames never got a name.
    pub fn unnamed_managed_frames(&self) -> usize {
        let managed = memsampler_facts::FrameKind::Managed;
        self.tables.frames().iter().filter(|frame| frame.kind() == managed && frame.name.is_empty()).count()
    }
}
