//! pprof. The malloc metrics take the four sample types of Go's heap profile, which every reader knows.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use memsampler_analysis::frames::{self, NO_STACK};
use memsampler_analysis::rows::{Row, Sum};
use memsampler_analysis::{Diff, View, metric_name, metrics, printable};
use memsampler_pprof::{Builder, TextFormat};
use memsampler_recording::Tables;
use memsampler_recording::schema::{Metric, Profile};

/// Names frames and escapes text as every other report does.
pub const SPELLING: TextFormat = TextFormat { frame: frames::name, text: printable };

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
    let single =
        |name| -> (Vec<Column>, _) { (vec![(name, metrics::unit(metric), metric, Box::new(|sum| sum.value))], name) };
    match metric {
        Metric::MallocLive => (heap().into_iter().flatten().collect(), "inuse_space"),
        Metric::MallocTotal => (heap().into_iter().flatten().collect(), "alloc_space"),
        Metric::MallocPeak => (pair("peak_objects", "peak_space", metric).into(), "peak_space"),
        Metric::GcAlloc => (pair("alloc_objects", "alloc_space", metric).into(), "alloc_space"),
        Metric::GcLive => (pair("inuse_objects", "inuse_space", metric).into(), "inuse_space"),
        Metric::ObjectsLive => single("inuse_objects"),
        Metric::ObjectsTotal => single("alloc_objects"),
        Metric::Cpu if cpu_period == 0 => single("cpu"),
        Metric::Cpu => {
            let time = Box::new(move |sum: Sum| sum.value.saturating_mul(cpu_period));
            (vec![("samples", "count", metric, Box::new(|sum| sum.value)), ("cpu", "nanoseconds", metric, time)], "cpu")
        }
        _ => single(metric_name(metric)),
    }
}

/// The values of each column, by the frame at the root, the stack and the labels.
type Samples = BTreeMap<(Option<String>, u32, u32), Vec<i64>>;

pub(crate) fn write(view: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    if let Some(original) = view.record.profile.as_ref().filter(|_| view.query.metric.is_none()) {
        return write_original(view, original, output);
    }
    let (columns, first) = columns(view.metric(), view.recording.header.cpu_period as i64);
    let mut samples = Samples::new();
    for (index, (_, _, metric, value)) in columns.iter().enumerate() {
        for row in view.rows(*metric) {
            let key = (view.root_of(&row), row.stack, row.labels);
            samples.entry(key).or_insert_with(|| vec![0; columns.len()])[index] = value(row.sum);
        }
    }
    let mut builder = with_samples(view.tables, samples, &view.stack_warnings());
    describe(&mut builder, view, view.metric(), &columns, first);
    finish(builder, view, output)
}

/// The values are changes, which may be negative, as in a profile from `pprof -base`.
pub(crate) fn write_diff(diff: &Diff<'_>, output: &mut dyn Write) -> io::Result<()> {
    let metric = diff.metric();
    let comparison = diff.compare(diff.metric());
    let (mut columns, first) = columns(metric, diff.cpu_period() as i64);
    columns.retain(|column| column.2 == metric);
    let mut changes: BTreeMap<_, Sum> = BTreeMap::new();
    for pair in comparison.without_noise() {
        changes.entry((comparison.root_of(&pair), pair.stack, 0)).or_default().add(pair.change.as_sum());
    }
    let samples = changes.into_iter().map(|(key, sum)| (key, columns.iter().map(|column| column.3(sum)).collect()));
    let mut builder = with_samples(&comparison.tables, samples.collect(), &diff.notes(metric));
    describe(&mut builder, &diff.after, metric, &columns, first);
    if metric == Metric::Cpu {
        builder.profile.period = diff.cpu_period() as i64;
    }
    finish(builder, &diff.after, output)
}

fn with_samples<'a>(tables: &'a Tables, samples: Samples, comments: &[String]) -> Builder<'a> {
    let mut builder = Builder::new(tables, SPELLING);
    for ((root, stack, labels), values) in samples {
        let note = tables.frame_ids(stack).next().is_none().then(|| builder.note(NO_STACK));
        builder.sample(stack, labels, values, root.as_deref());
        if let Some((note, sample)) = note.zip(builder.profile.samples.last_mut()) {
            sample.locations.insert(0, note);
        }
    }
    comments.iter().for_each(|comment| builder.comment(comment));
    builder
}

/// What came from a pprof file goes back as it was: every sample type, every sample, and text without escapes.
fn write_original(view: &View<'_>, original: &Profile, output: &mut dyn Write) -> io::Result<()> {
    let mut builder = Builder::new(view.tables, TextFormat { text: |text| Cow::Borrowed(text), ..SPELLING });
    builder.describe_as(original);
    for (stack, labels, values) in original.samples() {
        if view.has_labels(labels) && view.shows(stack) {
            let root = view.root_of(&Row { stack, labels, born: 0, sum: Sum::default() });
            builder.sample(stack, labels, values.to_vec(), root.as_deref());
        }
    }
    finish(builder, view, output)
}

fn describe(builder: &mut Builder<'_>, view: &View<'_>, metric: Metric, columns: &[Column], first: &str) {
    let header = &view.recording.header;
    let (period_type, period) = match metric {
        Metric::Cpu => (builder.value_type("cpu", "nanoseconds"), header.cpu_period),
        _ if metrics::is_count(metric) => (builder.value_type(first, metrics::unit(metric)), 1),
        Metric::GcAlloc | Metric::GcLive => (builder.value_type("space", "bytes"), 1),
        _ => (builder.value_type("space", "bytes"), header.sample_interval.unwrap_or(0).max(1)),
    };
    builder.profile.period_type = Some(period_type);
    builder.profile.period = period as i64;
    builder.profile.sample_types = columns.iter().map(|(kind, unit, ..)| builder.value_type(kind, unit)).collect();
    builder.profile.default_sample_type = builder.string(first);
    builder.mark_metric(metric);
}

fn finish(mut builder: Builder<'_>, view: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    let header = &view.recording.header;
    if view.query.infrastructure_labels {
        builder.add_infrastructure(header.labels.iter().chain(&view.record.process.labels));
    }
    builder.profile.time_nanos = header.wall_clock.saturating_add(view.from) as i64;
    builder.profile.duration_nanos = view.to.saturating_sub(view.from) as i64;
    builder.profile.write(output)
}
