//! What the metrics are called.

use memsampler_recording::schema::Metric;

/// Each metric that can be recorded, with its name and what it means.
pub const METRICS: [(Metric, &str, &str); 8] = [
    (Metric::Reserved, "reserved", "address space mapped"),
    (Metric::Committed, "committed", "address space made accessible"),
    (Metric::Resident, "resident", "pages in RAM, by first touch"),
    (Metric::MallocLive, "malloc-live", "allocated and not freed"),
    (Metric::MallocTotal, "malloc-total", "allocated, whether freed or not"),
    (Metric::MallocPeak, "malloc-peak", "held at the high point"),
    (Metric::MallocFinalized, "malloc-finalized", "freed by a finalizer, and not by Dispose"),
    (Metric::Cpu, "cpu", "samples on the CPU"),
];

fn row(metric: Metric) -> Option<&'static (Metric, &'static str, &'static str)> {
    METRICS.iter().find(|row| row.0 == metric)
}

/// As typed after `--metric`.
pub fn metric_name(metric: Metric) -> &'static str {
    row(metric).map_or("unknown", |row| row.1)
}

pub(crate) fn meaning(metric: Metric) -> &'static str {
    row(metric).map_or("", |row| row.2)
}

pub(crate) fn is_malloc(metric: Metric) -> bool {
    matches!(metric, Metric::MallocLive | Metric::MallocTotal | Metric::MallocPeak | Metric::MallocFinalized)
}
