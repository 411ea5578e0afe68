//! What the metrics are called.

use memsampler_facts::units;
use memsampler_recording::schema::Metric;

use crate::rows::Sum;

/// Each metric that can be recorded, with its name and what it means.
pub const METRICS: [(Metric, &str, &str); 16] = [
    (Metric::Reserved, "reserved", "address space mapped"),
    (Metric::Committed, "committed", "address space made accessible"),
    (Metric::Resident, "resident", "pages in RAM, by first touch"),
    (Metric::MallocLive, "malloc-live", "allocated and not freed"),
    (Metric::MallocTotal, "malloc-total", "allocated, whether freed or not"),
    (Metric::MallocPeak, "malloc-peak", "held at the high point"),
    (Metric::MallocFinalized, "malloc-finalized", "freed by a finalizer, and not by Dispose"),
    (Metric::GcAlloc, "gc-alloc", "allocated on the GC heap"),
    (Metric::GcLive, "gc-live", "live on the GC heap"),
    (Metric::Cpu, "cpu", "samples on the CPU"),
    (Metric::Events, "events", "raised by the program"),
    (Metric::ObjectsLive, "objects-live", "objects not freed, in a pprof file"),
    (Metric::ObjectsTotal, "objects-total", "objects allocated, in a pprof file"),
    (Metric::CpuTime, "cpu-time", "nanoseconds on the CPU, in a pprof file"),
    (Metric::Time, "time", "nanoseconds of another sample type of a pprof file"),
    (Metric::Bytes, "bytes", "of another sample type of a pprof file"),
];

/// Whether only a pprof file can have it.
pub fn is_from_pprof(metric: Metric) -> bool {
    is_time(metric) || matches!(metric, Metric::ObjectsLive | Metric::ObjectsTotal | Metric::Bytes)
}

/// Whether it counts nanoseconds.
pub(crate) fn is_time(metric: Metric) -> bool {
    matches!(metric, Metric::CpuTime | Metric::Time)
}

fn row(metric: Metric) -> Option<&'static (Metric, &'static str, &'static str)> {
    METRICS.iter().find(|row| row.0 == metric)
}

/// Its name, as typed after `--metric`.
pub fn metric_name(metric: Metric) -> &'static str {
    row(metric).map_or("unknown", |row| row.1)
}

/// What it counts, in a few words.
pub fn meaning(metric: Metric) -> &'static str {
    row(metric).map_or("", |row| row.2)
}

/// Whether it comes from samples of malloc.
pub fn is_malloc(metric: Metric) -> bool {
    matches!(metric, Metric::MallocLive | Metric::MallocTotal | Metric::MallocPeak | Metric::MallocFinalized)
}

/// Whether its values are counts, and not bytes.
pub fn is_count(metric: Metric) -> bool {
    is_time(metric) || matches!(metric, Metric::Cpu | Metric::Events | Metric::ObjectsLive | Metric::ObjectsTotal)
}

/// The unit of its values, as pprof names it.
pub fn unit(metric: Metric) -> &'static str {
    match metric {
        _ if is_time(metric) => "nanoseconds",
        _ if is_count(metric) => "count",
        _ => "bytes",
    }
}

/// What its rows count beside their value.
pub fn object_noun(metric: Metric) -> &'static str {
    if matches!(metric, Metric::GcAlloc | Metric::GcLive) { "object" } else { "block" }
}

/// A size, a time or a count.
pub fn quantity(metric: Metric, value: i64) -> String {
    if is_time(metric) {
        return format!("{}{}", if value < 0 { "-" } else { "" }, units::time(value.unsigned_abs()));
    }
    if is_count(metric) { units::count(value) } else { units::size(value) }
}

/// The quantity of a sum, with `~` before it if it is an estimated size.
pub fn amount(metric: Metric, sum: Sum) -> String {
    format!("{}{}", if sum.is_estimate() && !is_count(metric) { "~" } else { "" }, quantity(metric, sum.value))
}

/// Whether it only ever rises.
pub(crate) fn is_cumulative(metric: Metric) -> bool {
    (is_count(metric) && metric != Metric::ObjectsLive)
        || matches!(metric, Metric::MallocTotal | Metric::MallocFinalized | Metric::GcAlloc)
}

/// The count and the confidence interval of a sum, in parentheses after two spaces, or nothing.
pub fn details(metric: Metric, sum: Sum) -> String {
    let objects = units::plural(sum.objects(), object_noun(metric));
    match sum.objects() {
        _ if is_count(metric) => String::new(),
        0 => String::new(),
        _ if sum.is_estimate() => {
            format!("  ({objects}, +/-{}%)", (100.0 * sum.margin() / sum.value.max(1) as f64).ceil())
        }
        _ => format!("  ({objects})"),
    }
}

/// Whether its rows are memory that is still held, and so have an age.
pub fn has_ages(metric: Metric) -> bool {
    matches!(metric, Metric::Reserved | Metric::Committed | Metric::Resident | Metric::MallocLive)
}
