//! pprof. The malloc metrics take the four sample types of Go's heap profile, which every reader knows.

mod builder;
mod proto;

use std::collections::BTreeMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use memsampler_recording::schema::Metric;
use prost::Message;

use crate::diff::Diff;
use crate::view::{Sum, View};
use crate::{Format, metric_name};
use builder::Builder;

/// A sample type, its unit, the metric that it comes from and how.
type Column = (&'static str, &'static str, Metric, Box<dyn Fn(Sum) -> i64>);

/// The columns, and the name of the one to show first.
fn columns(metric: Metric, cpu_period: i64) -> (Vec<Column>, &'static str) {
    let pair = |objects, space, metric| -> [Column; 2] {
        [(objects, "count", metric, Box::new(|sum| sum.objects())), (space, "bytes", metric, Box::new(|sum| sum.value))]
    };
    let heap = || {
        [
            pair("alloc_objects", "alloc_space", Metric::MallocTotal),
            pair("inuse_objects", "inuse_space", Metric::MallocLive),
        ]
    };
    match metric {
        Metric::MallocLive => (heap().into_iter().flatten().collect(), "inuse_space"),
        Metric::MallocTotal => (heap().into_iter().flatten().collect(), "alloc_space"),
        Metric::MallocPeak => (pair("peak_objects", "peak_space", metric).into(), "peak_space"),
        Metric::GcAlloc => (pair("alloc_objects", "alloc_space", metric).into(), "alloc_space"),
        Metric::GcLive => (pair("inuse_objects", "inuse_space", metric).into(), "inuse_space"),
        Metric::Events => (vec![("events", "count", metric, Box::new(|sum| sum.value))], "events"),
        Metric::Cpu => {
            let time = Box::new(move |sum: Sum| sum.value.saturating_mul(cpu_period));
            (vec![("samples", "count", metric, Box::new(|sum| sum.value)), ("cpu", "nanoseconds", metric, time)], "cpu")
        }
        _ => (vec![(metric_name(metric), "bytes", metric, Box::new(|sum| sum.value))], metric_name(metric)),
    }
}

/// The values of each column, by the frame at the root, the stack and the labels.
type Samples = BTreeMap<(Option<String>, u32, u32), Vec<i64>>;

pub(crate) fn write(view: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    let (columns, first) = columns(view.metric(), view.recording.header.cpu_period as i64);
    let mut samples = Samples::new();
    for (index, (_, _, metric, value)) in columns.iter().enumerate() {
        for row in view.rows(*metric) {
            let key = (view.root_of(&row), row.stack, row.labels);
            samples.entry(key).or_insert_with(|| vec![0; columns.len()])[index] = value(row.sum);
        }
    }
    let builder = Builder::with(view.tables, samples, &view.warnings(Format::Pprof));
    finish(builder, view, view.metric(), (&columns, first), output)
}

/// The values are changes, which may be negative, as in a profile from `pprof -base`.
pub(crate) fn write_diff(diff: &Diff<'_>, output: &mut dyn Write) -> io::Result<()> {
    let (metric, comparison) = (diff.metric(), diff.compare(diff.metric()));
    let (mut columns, first) = columns(metric, diff.after.recording.header.cpu_period as i64);
    columns.retain(|column| column.2 == metric);
    let mut changes: BTreeMap<_, Sum> = BTreeMap::new();
    for pair in comparison.without_noise() {
        changes.entry((comparison.root_of(&pair), pair.stack, 0)).or_default().add(pair.change.as_sum());
    }
    let samples = changes.into_iter().map(|(key, sum)| (key, columns.iter().map(|column| column.3(sum)).collect()));
    let builder = Builder::with(&comparison.tables, samples.collect(), &diff.warnings(Format::Pprof));
    finish(builder, &diff.after, metric, (&columns, first), output)
}

fn finish(
    mut builder: Builder<'_>,
    view: &View<'_>,
    metric: Metric,
    (columns, first): (&[Column], &str),
    output: &mut dyn Write,
) -> io::Result<()> {
    let header = &view.recording.header;
    let (period_type, period) = match metric {
        Metric::Cpu => (builder.value_type("cpu", "nanoseconds"), header.cpu_period),
        Metric::Events => (builder.value_type("events", "count"), 1),
        Metric::GcAlloc | Metric::GcLive => (builder.value_type("space", "bytes"), 1),
        _ => (builder.value_type("space", "bytes"), header.sample_interval.unwrap_or(0).max(1)),
    };
    let profile = proto::Profile {
        sample_types: columns.iter().map(|(kind, unit, ..)| builder.value_type(kind, unit)).collect(),
        period_type: Some(period_type),
        period: period as i64,
        time_nanos: header.wall_clock.saturating_add(view.from) as i64,
        duration_nanos: view.to.saturating_sub(view.from) as i64,
        default_sample_type: builder.string(first),
        ..builder.profile
    };
    let mut compressed = GzEncoder::new(output, Compression::fast());
    compressed.write_all(&profile.encode_to_vec())?;
    compressed.try_finish()
}
