//! The profiles in a window. Snapshots and deltas go into separate profiles, since receivers tell them apart by a
//! profile's duration.

use std::collections::BTreeMap;

use memsampler_analysis::View;
use memsampler_pprof::{Builder, proto};
use memsampler_recording::schema::{Label, Metric};
use memsampler_recording::{Recording, notes};
use memsampler_render::PPROF_SPELLING;

/// Pyroscope's limit on a stack. It would cut off the leaf's end, which names the culprit.
const MAX_DEPTH: usize = 1000;

/// A sample type, its unit and the metric that it comes from.
type Column = (&'static str, Unit, Metric);

#[derive(Clone, Copy)]
enum Unit {
    Bytes,
    Objects,
    Count,
    CpuTime,
}

impl Unit {
    fn name(self) -> &'static str {
        match self {
            Self::Bytes => "bytes",
            Self::Objects | Self::Count => "count",
            Self::CpuTime => "nanoseconds",
        }
    }
}

pub(super) struct Kind {
    /// The series' `__name__`.
    pub(super) name: &'static str,
    is_delta: bool,
    period: (&'static str, Unit),
    /// Pyroscope refuses a sample type with a hyphen.
    columns: &'static [Column],
}

const KINDS: [Kind; 4] = [
    Kind {
        name: "memory",
        is_delta: false,
        period: ("space", Unit::Bytes),
        columns: &[
            ("reserved", Unit::Bytes, Metric::Reserved),
            ("committed", Unit::Bytes, Metric::Committed),
            ("resident", Unit::Bytes, Metric::Resident),
            ("inuse_objects", Unit::Objects, Metric::MallocLive),
            ("inuse_space", Unit::Bytes, Metric::MallocLive),
        ],
    },
    Kind {
        name: "memory",
        is_delta: true,
        period: ("space", Unit::Bytes),
        columns: &[
            ("alloc_objects", Unit::Objects, Metric::MallocTotal),
            ("alloc_space", Unit::Bytes, Metric::MallocTotal),
            ("gc_alloc_objects", Unit::Objects, Metric::GcAlloc),
            ("gc_alloc_space", Unit::Bytes, Metric::GcAlloc),
        ],
    },
    Kind {
        name: "process_cpu",
        is_delta: true,
        period: ("cpu", Unit::CpuTime),
        columns: &[("cpu", Unit::CpuTime, Metric::Cpu)],
    },
    Kind {
        name: "events",
        is_delta: true,
        period: ("events", Unit::Count),
        columns: &[("events", Unit::Count, Metric::Events)],
    },
];

pub(super) struct Sample {
    pub(super) label_set: u32,
    stack: u32,
    /// One value for each column. No value is negative, and at least one is positive.
    values: Vec<i64>,
}

pub(super) struct Profile<'a> {
    pub(super) kind: &'static Kind,
    /// The samples, sorted by label set.
    pub(super) samples: Vec<Sample>,
    columns: Vec<Column>,
    window: &'a Recording,
}

impl<'a> Profile<'a> {
    pub(super) fn all(window: &'a Recording, view: &View<'_>) -> impl Iterator<Item = Self> {
        KINDS.iter().map(move |kind| Self::new(kind, window, view))
    }

    fn new(kind: &'static Kind, window: &'a Recording, view: &View<'_>) -> Self {
        let columns: Vec<Column> = kind.columns.iter().filter(|column| view.has(column.2)).copied().collect();
        let mut rows = BTreeMap::new();
        for (index, &(_, unit, metric)) in columns.iter().enumerate() {
            for (stack, label_set, value, objects) in view.sums(metric) {
                let value = match unit {
                    Unit::Bytes | Unit::Count => value,
                    Unit::Objects => objects,
                    Unit::CpuTime => value.saturating_mul(window.header.cpu_period as i64),
                };
                if value > 0 {
                    rows.entry((label_set, stack)).or_insert_with(|| vec![0; columns.len()])[index] = value;
                }
            }
        }
        let samples = rows.into_iter().map(|((label_set, stack), values)| Sample { label_set, stack, values });
        Self { kind, samples: samples.collect(), columns, window }
    }

    pub(super) fn labels(&self, sample: &Sample) -> &'a [Label] {
        self.window.tables.labels(sample.label_set)
    }

    /// Builds a pprof profile of `samples`, which are some of this profile's. `relabel` is called once for each label
    /// set.
    pub(super) fn pprof(&self, samples: &[Sample], mut relabel: impl FnMut(&[Label]) -> Vec<Label>) -> proto::Profile {
        let Recording { header, tables, duration, .. } = self.window;
        let mut builder = Builder::new(tables, PPROF_SPELLING);
        let mut written = Vec::with_capacity(samples.len());
        for group in by_label_set(samples) {
            let labels: Vec<_> = relabel(self.labels(&group[0])).iter().map(|label| builder.label(label)).collect();
            written.extend(group.iter().map(|sample| proto::Sample {
                locations: locations(&mut builder, sample.stack),
                values: sample.values.clone(),
                labels: labels.clone(),
            }));
        }
        let (time, duration) = match self.kind.is_delta {
            true => (header.wall_clock, (*duration).max(1)),
            false => (header.wall_clock.saturating_add(*duration), 0),
        };
        let (period_type, period_unit) = self.kind.period;
        proto::Profile {
            samples: written,
            sample_types: self.columns.iter().map(|(name, unit, _)| builder.value_type(name, unit.name())).collect(),
            period_type: Some(builder.value_type(period_type, period_unit.name())),
            // The values are scaled already.
            period: if matches!(period_unit, Unit::CpuTime) { header.cpu_period as i64 } else { 1 },
            time_nanos: time as i64,
            duration_nanos: duration as i64,
            ..builder.profile
        }
    }
}

/// Returns a stack's locations, leaf first. A stack that is too deep loses its root's end, and is marked.
fn locations(builder: &mut Builder<'_>, stack: u32) -> Vec<u64> {
    let mut locations = builder.locations(stack);
    if locations.len() > MAX_DEPTH {
        locations.truncate(MAX_DEPTH - 1);
        locations.push(builder.note(notes::TRUNCATED));
    }
    locations
}

pub(super) fn by_label_set(samples: &[Sample]) -> impl Iterator<Item = &[Sample]> {
    samples.chunk_by(|one, next| one.label_set == next.label_set)
}
