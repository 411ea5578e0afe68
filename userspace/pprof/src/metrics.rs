//! Which metric shows each sample type.

use memsampler_recording::schema::{Changes, Metric, Profile, SampleType};

use crate::sample_type::{self, Subject, Unit};

/// Unless the file names its default type, the first of these that it has is shown.
const PREFERRED: [Metric; 8] = [
    Metric::MallocLive,
    Metric::MallocTotal,
    Metric::MallocPeak,
    Metric::Resident,
    Metric::ObjectsLive,
    Metric::ObjectsTotal,
    Metric::Cpu,
    Metric::CpuTime,
];

/// A metric and the columns that it comes from.
struct Source {
    metric: Metric,
    /// These add up to its value.
    values: Vec<usize>,
    /// These add up to the objects in that value.
    objects: Vec<usize>,
    divisor: i64,
}

pub(crate) struct Metrics {
    pub(crate) changes: Vec<Changes>,
    /// The nanoseconds that a CPU sample stands for, or 0 if the file does not tell.
    pub(crate) cpu_period: u64,
    pub(crate) default_metric: Option<Metric>,
    /// What a reader must know about the sample types.
    pub(crate) notes: Vec<String>,
}

fn factor(kind: &SampleType) -> i64 {
    match sample_type::unit(kind) {
        Unit::Size(factor) | Unit::Time(factor) => factor,
        Unit::Count => 1,
    }
}

/// The nanoseconds of CPU time between samples, if the file gives them.
fn stated_period(profile: &Profile) -> Option<i64> {
    let kind = profile.period_type.as_ref().filter(|kind| metric_of(kind, false) == Metric::CpuTime)?;
    Some(profile.period.saturating_mul(factor(kind))).filter(|&period| period > 0)
}

/// Whether a type that is just called `samples` counts samples on the CPU, and not by the clock on the wall.
fn samples_the_cpu(profile: &Profile) -> bool {
    let is_cpu = |kind: &SampleType| sample_type::subject(kind) == Subject::Cpu;
    match profile.period_type.as_ref().filter(|kind| !kind.name.is_empty()) {
        Some(kind) => is_cpu(kind),
        None => profile.sample_types.iter().any(is_cpu),
    }
}

/// A type of unknown meaning gets a metric that claims nothing but its unit.
fn metric_of(kind: &SampleType, samples_the_cpu: bool) -> Metric {
    match (sample_type::subject(kind), sample_type::unit(kind)) {
        (Subject::Memory(metric), Unit::Size(_)) => metric,
        (Subject::Memory(Metric::MallocLive), Unit::Count) => Metric::ObjectsLive,
        (Subject::Memory(Metric::MallocTotal), Unit::Count) => Metric::ObjectsTotal,
        (Subject::Cpu, Unit::Time(_)) => Metric::CpuTime,
        (Subject::Cpu, Unit::Count) => Metric::Cpu,
        (Subject::Samples, Unit::Count) if samples_the_cpu => Metric::Cpu,
        (_, Unit::Size(_)) => Metric::Bytes,
        (_, Unit::Time(_)) => Metric::Time,
        (_, Unit::Count) => Metric::Events,
    }
}

fn is_generic(metric: Metric) -> bool {
    matches!(metric, Metric::Bytes | Metric::Time | Metric::Events)
}

fn named_default(profile: &Profile) -> Option<usize> {
    let name = Some(&profile.default_sample_type).filter(|name| !name.is_empty())?;
    profile.sample_types.iter().position(|kind| kind.name == *name)
}

/// The columns to read for one meaning. Types that say the same in several ways must not be added up, so the
/// file's default is taken, or else the first.
fn choose(profile: &Profile, has_meaning: impl Fn(&SampleType) -> bool) -> Vec<usize> {
    let types = &profile.sample_types;
    let mut columns: Vec<usize> = (0..types.len()).filter(|&column| has_meaning(&types[column])).collect();
    let default = named_default(profile).filter(|default| columns.contains(default));
    let Some(chosen) = default.or(columns.first().copied()) else { return columns };
    if sample_type::is_a_part(&types[chosen]) {
        columns.retain(|&column| sample_type::is_a_part(&types[column]));
        return columns;
    }
    vec![chosen]
}

/// Returns a source for each metric that some sample type has, in the order of the types.
fn sources(profile: &Profile) -> Vec<Source> {
    let samples_the_cpu = samples_the_cpu(profile);
    let mut sources: Vec<Source> = Vec::new();
    for kind in &profile.sample_types {
        let metric = metric_of(kind, samples_the_cpu);
        if sources.iter().all(|source| source.metric != metric) {
            let counts_its_objects = |kind: &SampleType| {
                sample_type::subject(kind) == Subject::Memory(metric) && sample_type::unit(kind) == Unit::Count
            };
            let values = choose(profile, |kind| metric_of(kind, samples_the_cpu) == metric);
            sources.push(Source { metric, values, objects: choose(profile, counts_its_objects), divisor: 1 });
        }
    }
    // The objects of a peak have no metric of their own, and are no events.
    let paired: Vec<usize> = sources.iter().flat_map(|source| source.objects.clone()).collect();
    sources.retain(|source| source.metric != Metric::Events || !paired.contains(&source.values[0]));
    sources
}

fn find(sources: &[Source], metric: Metric) -> Option<&Source> {
    sources.iter().find(|source| source.metric == metric)
}

fn default_metric(profile: &Profile, sources: &[Source]) -> Option<Metric> {
    let of_column = |column| sources.iter().find(|source| source.values.contains(&column));
    let named = named_default(profile).and_then(of_column);
    let preferred = PREFERRED.iter().find_map(|&metric| find(sources, metric));
    // pprof itself shows the last type.
    named.or(preferred).or(sources.last()).map(|source| source.metric)
}

/// The sum of some of a sample's values, in bytes, nanoseconds or ones.
fn sum(factors: &[i64], values: &[i64], columns: &[usize]) -> i64 {
    columns.iter().map(|&column| values[column].saturating_mul(factors[column])).fold(0, i64::saturating_add)
}

fn changes(profile: &Profile, source: &Source) -> Changes {
    let factors: Vec<i64> = profile.sample_types.iter().map(factor).collect();
    let mut changes = Changes { metric: source.metric.into(), ..Changes::default() };
    for (stack, label_set, values) in profile.samples() {
        let value = sum(&factors, values, &source.values).saturating_add(source.divisor / 2) / source.divisor;
        let objects = sum(&factors, values, &source.objects);
        if (value, objects) != (0, 0) {
            changes.stacks.push(stack);
            changes.label_sets.push(label_set);
            changes.values.push(value);
            changes.milli_objects.push(objects.saturating_mul(1000));
        }
    }
    changes
}

/// The CPU time that a sample stands for on average.
fn measured_period(changes: &[Changes]) -> Option<i64> {
    let total = |metric| {
        let changes = changes.iter().find(|changes| changes.metric() == metric)?;
        Some(changes.values.iter().copied().fold(0, i64::saturating_add))
    };
    total(Metric::CpuTime)?.checked_div(total(Metric::Cpu)?)
}

fn describe(kind: &SampleType) -> String {
    format!("{:.40} ({:.20})", kind.name, kind.unit)
}

fn notes(profile: &Profile, sources: &[Source]) -> Vec<String> {
    let mut notes = Vec::new();
    for source in sources.iter().filter(|source| is_generic(source.metric)) {
        let kind = &profile.sample_types[source.values[0]];
        let name = format!("{:?}", source.metric).to_lowercase();
        if kind.name != name {
            notes.push(format!("The metric {name} stands for the sample type {}.", describe(kind)));
        }
    }
    let is_shown =
        |column| sources.iter().any(|source| source.values.contains(&column) || source.objects.contains(&column));
    let unshown = profile.sample_types.iter().enumerate().filter(|(column, _)| !is_shown(*column));
    let unshown: Vec<String> = unshown.map(|(_, kind)| describe(kind)).take(8).collect();
    if !unshown.is_empty() {
        notes.push(format!("No metric shows {}; pprof output keeps every sample type.", unshown.join(", ")));
    }
    notes
}

/// `own_metric` is the one that memsampler wrote, if the file is its own.
pub(crate) fn read(profile: &Profile, own_metric: Option<Metric>) -> Metrics {
    let mut sources = sources(profile);
    for source in &mut sources {
        source.metric = match (source.metric, own_metric) {
            (Metric::MallocLive, Some(Metric::GcLive)) => Metric::GcLive,
            (Metric::MallocTotal, Some(Metric::GcAlloc)) => Metric::GcAlloc,
            (metric, _) => metric,
        };
    }
    let own_metric = own_metric.filter(|&metric| find(&sources, metric).is_some());
    let default_metric = own_metric.or_else(|| default_metric(profile, &sources));
    let mut notes = notes(profile, &sources);

    // The number of samples follows from the CPU time only if the period is known. Some files give 1 when they have no
    // period.
    let period = stated_period(profile).filter(|&period| period > 1);
    if let (None, Some(times), Some(divisor)) = (find(&sources, Metric::Cpu), find(&sources, Metric::CpuTime), period) {
        sources.push(Source { metric: Metric::Cpu, values: times.values.clone(), objects: Vec::new(), divisor });
    }
    let changes: Vec<Changes> = sources.iter().map(|source| changes(profile, source)).collect();
    if changes.iter().flat_map(|changes| &changes.values).any(|&value| value < 0) {
        notes.push("It has negative values, as a difference does. Only pprof output shows a stack that shrank.".into());
    }
    let period = find(&sources, Metric::Cpu).and_then(|_| period.or_else(|| measured_period(&changes)));
    Metrics { changes, cpu_period: period.unwrap_or(0).max(0) as u64, default_metric, notes }
}
