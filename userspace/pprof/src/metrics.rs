//! Which metric shows each sample type.

use memsampler_recording::schema::{Changes, Metric, Profile, SampleType};

/// The names of a type in bytes, and its metric. The type that counts its objects has `objects` for `space`.
const IN_BYTES: [(&str, Metric); 8] = [
    ("inuse_space", Metric::MallocLive),
    ("space", Metric::MallocLive),
    ("alloc_space", Metric::MallocTotal),
    ("peak_space", Metric::MallocPeak),
    ("malloc-finalized", Metric::MallocFinalized),
    ("reserved", Metric::Reserved),
    ("committed", Metric::Committed),
    ("resident", Metric::Resident),
];
/// For a profile that gives CPU time, but not how much one sample stands for.
const MICROSECOND: i64 = 1000;

/// A metric and the columns that it comes from.
struct Source {
    metric: Metric,
    values: usize,
    divisor: i64,
    /// Its objects, or for `cpu` the same samples in another unit.
    beside: Option<usize>,
}

pub(crate) struct Reading {
    pub(crate) changes: Vec<Changes>,
    pub(crate) cpu_period: u64,
    /// What a reader must know about the sample types.
    pub(crate) notes: Vec<String>,
}

fn column(profile: &Profile, name: &str, unit: &str) -> Option<usize> {
    profile.sample_types.iter().position(|kind| kind.name == name && kind.unit == unit)
}

fn in_bytes(profile: &Profile, own_metric: Option<Metric>) -> Vec<Source> {
    let mut sources: Vec<Source> = Vec::new();
    for (name, metric) in IN_BYTES {
        let metric = match (metric, own_metric) {
            (Metric::MallocLive, Some(Metric::GcLive)) => Metric::GcLive,
            (Metric::MallocTotal, Some(Metric::GcAlloc)) => Metric::GcAlloc,
            _ => metric,
        };
        let is_new = sources.iter().all(|source| source.metric != metric);
        let beside = column(profile, &name.replace("space", "objects"), "count");
        let values = column(profile, name, "bytes").filter(|_| is_new);
        sources.extend(values.map(|values| Source { metric, values, divisor: 1, beside }));
    }
    sources
}

fn is_time(kind: &SampleType) -> bool {
    kind.name == "cpu" && kind.unit == "nanoseconds"
}

fn period(profile: &Profile) -> Option<i64> {
    Some(profile.period).filter(|&period| period > 0 && profile.period_type.as_ref().is_some_and(is_time))
}

/// With the time that one sample stands for.
fn on_cpu(profile: &Profile) -> Option<(Source, i64)> {
    let period = period(profile);
    let (counts, times) = (column(profile, "samples", "count"), profile.sample_types.iter().position(is_time));
    let source = |values, divisor, beside| Source { metric: Metric::Cpu, values, divisor, beside };
    match (counts, period) {
        (Some(counts), Some(period)) => Some((source(counts, 1, times), period)),
        _ => period.or(Some(MICROSECOND)).zip(times).map(|(period, times)| (source(times, period, counts), period)),
    }
}

/// The type that pprof would show, as the nearest metric.
fn stand_in(profile: &Profile) -> Option<(Source, String)> {
    let types = &profile.sample_types;
    let named = types.iter().position(|kind| kind.name == profile.default_sample_type);
    let values = named.or(types.len().checked_sub(1))?;
    let (metric, name) =
        if types[values].unit == "bytes" { (Metric::MallocLive, "malloc-live") } else { (Metric::Events, "events") };
    let note = format!("The metric {name} stands for the sample type {}.", describe(&types[values]));
    Some((Source { metric, values, divisor: 1, beside: None }, note))
}

fn describe(kind: &SampleType) -> String {
    format!("{:.40} ({:.20})", kind.name, kind.unit)
}

fn changes(profile: &Profile, source: &Source) -> Changes {
    let mut changes = Changes { metric: source.metric.into(), ..Changes::default() };
    for (stack, label_set, values) in profile.samples() {
        let value = values[source.values].saturating_add(source.divisor / 2) / source.divisor;
        let objects = source.beside.filter(|_| source.metric != Metric::Cpu).map_or(0, |column| values[column]);
        if (value, objects) != (0, 0) {
            changes.stacks.push(stack);
            changes.label_sets.push(label_set);
            changes.values.push(value);
            changes.milli_objects.push(objects.saturating_mul(1000));
        }
    }
    changes
}

pub(crate) fn read(profile: &Profile, own_metric: Option<Metric>) -> Reading {
    let (mut sources, mut notes) = (in_bytes(profile, own_metric), Vec::new());
    let (cpu, cpu_period) = on_cpu(profile).unzip();
    if cpu.is_some() && period(profile).is_none() {
        notes.push("It does not say how often it sampled, so cpu counts each microsecond as one sample.".into());
    }
    sources.extend(cpu);
    let events = column(profile, "events", "count");
    sources.extend(events.map(|values| Source { metric: Metric::Events, values, divisor: 1, beside: None }));
    if let Some((source, note)) = stand_in(profile).filter(|_| sources.is_empty()) {
        sources.push(source);
        notes.push(note);
    }

    let is_shown = |column| sources.iter().any(|source| source.values == column || source.beside == Some(column));
    let unshown = profile.sample_types.iter().enumerate().filter(|(column, _)| !is_shown(*column));
    let unshown: Vec<String> = unshown.map(|(_, kind)| describe(kind)).take(8).collect();
    if !unshown.is_empty() {
        notes.push(format!("No metric shows {}; pprof output keeps every sample type.", unshown.join(", ")));
    }
    let changes: Vec<Changes> = sources.iter().map(|source| changes(profile, source)).collect();
    if changes.iter().flat_map(|changes| &changes.values).any(|&value| value < 0) {
        notes.push("It has negative values, as a difference does. Only pprof output shows a stack that shrank.".into());
    }
    Reading { changes, cpu_period: cpu_period.unwrap_or(0) as u64, notes }
}
