//! What a sample type means. The format leaves the names to each profiler, so this goes by their words and the unit.

use memsampler_recording::schema::{Metric, SampleType};

/// Types in bytes that only memsampler writes.
const OWN: [(&str, Metric); 4] = [
    ("malloc-finalized", Metric::MallocFinalized),
    ("reserved", Metric::Reserved),
    ("committed", Metric::Committed),
    ("resident", Metric::Resident),
];

/// The unit of a sample type. A size holds its factor to bytes, and a time its factor to nanoseconds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    Size(i64),
    Time(i64),
    Count,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Subject {
    /// Memory, with the metric that shows its bytes.
    Memory(Metric),
    Cpu,
    /// Samples of whatever the profile's period measures.
    Samples,
    Other,
}

pub(crate) fn unit(kind: &SampleType) -> Unit {
    match kind.unit.to_ascii_lowercase().as_str() {
        "bytes" | "byte" | "b" => Unit::Size(1),
        "kilobytes" | "kilobyte" | "kb" => Unit::Size(1 << 10),
        "megabytes" | "megabyte" | "mb" => Unit::Size(1 << 20),
        "nanoseconds" | "nanosecond" | "ns" => Unit::Time(1),
        "microseconds" | "microsecond" | "us" => Unit::Time(1_000),
        "milliseconds" | "millisecond" | "ms" => Unit::Time(1_000_000),
        "seconds" | "second" | "s" => Unit::Time(1_000_000_000),
        _ => Unit::Count,
    }
}

pub(crate) fn subject(kind: &SampleType) -> Subject {
    let name = kind.name.to_ascii_lowercase();
    if let Some((_, metric)) = OWN.iter().find(|(own, _)| *own == name) {
        return Subject::Memory(*metric);
    }
    // A delta covers a shorter time, and measures the same thing.
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|&word| word != "delta").collect();
    let has = |starts: &[&str]| words.iter().any(|word| starts.iter().any(|start| word.starts_with(start)));
    match words[..] {
        _ if has(&["gpu"]) => Subject::Other,
        _ if has(&["cpu"]) => Subject::Cpu,
        ["sample" | "samples"] => Subject::Samples,
        // gperftools, jemalloc and Node give their live heap these bare names.
        ["space" | "objects"] => Subject::Memory(Metric::MallocLive),
        _ if has(&["peak"]) => Subject::Memory(Metric::MallocPeak),
        _ if has(&["inuse", "live", "retained"]) => Subject::Memory(Metric::MallocLive),
        _ if has(&["alloc", "malloc"]) => Subject::Memory(Metric::MallocTotal),
        _ if has(&["heap"]) => Subject::Memory(Metric::MallocLive),
        _ => Subject::Other,
    }
}

/// The JVM counts what it allocates in a new thread-local buffer and outside one apart, so those types add up.
pub(crate) fn is_a_part(kind: &SampleType) -> bool {
    kind.name.contains("tlab")
}
