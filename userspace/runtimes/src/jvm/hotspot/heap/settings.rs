//! The flags and properties that decide which advice applies.

use memsampler_facts::heaps::Setting;

use crate::jvm::hotspot::heap::collector::Collector;
use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::statics::Statics;
use crate::jvm::hotspot::memory::Memory;

const MAX_CACHED_BUFFER: &str = "jdk.nio.maxCachedBufferSize";
const MAX_ARGUMENTS: u64 = 1024;
const SIZES: [&str; 5] = ["InitialHeapSize", "MinHeapSize", "MaxHeapSize", "MaxDirectMemorySize", "MaxMetaspaceSize"];

/// Sizes and numbers are decimal. A limit or an interval that is not set is left out, and so is a switch that is off.
pub(super) fn read(jvm: Jvm<'_>, collector: Collector, statics: Option<&Statics<'_>>) -> Vec<Setting> {
    let (numbers, switches): (&[&str], &[&str]) = match collector {
        Collector::G1 => (&["MaxHeapFreeRatio", "G1PeriodicGCInterval"], &["ExplicitGCInvokesConcurrent"]),
        Collector::Parallel | Collector::Serial => (&["MaxHeapFreeRatio"], &[]),
        Collector::Shenandoah => (&["ShenandoahUncommitDelay"], &["ShenandoahUncommit"]),
        Collector::Z { .. } => (&["ZUncommitDelay"], &["ZUncommit"]),
        Collector::Epsilon => (&[], &[]),
    };
    let mut settings = Vec::new();
    let mut add = |key: &str, value: String| settings.push(Setting { key: key.to_owned(), value });
    let sizes = SIZES.iter().map(|flag| (flag, jvm.size(flag)));
    let numbers = numbers.iter().chain(&["TrimNativeHeapInterval"]).map(|flag| (flag, jvm.number(flag)));
    for (flag, value) in sizes.chain(numbers) {
        // A limit that is not set is zero, or the largest possible value.
        if let Some(value) = value.filter(|value| (1..1 << 48).contains(value)) {
            add(flag, value.to_string());
        }
    }
    for flag in switches.iter().chain(&["AlwaysPreTouch", "DisableExplicitGC"]).filter(|flag| jvm.is_on(flag)) {
        add(flag, "on".to_owned());
    }
    if let Some(bytes) = statics.and_then(Statics::max_cached_buffer).or_else(|| property(jvm, MAX_CACHED_BUFFER)) {
        add(MAX_CACHED_BUFFER, bytes.to_string());
    }
    settings
}

/// A number that the JVM was given with `-D`.
fn property(jvm: Jvm<'_>, name: &str) -> Option<u64> {
    let count = jvm.count(0, "Arguments::_num_jvm_args")?.min(MAX_ARGUMENTS);
    let arguments = jvm.memory.words(jvm.global("Arguments::_jvm_args_array")?, 8 * count);
    let prefix = format!("-D{name}=");
    arguments.into_iter().rev().find_map(|argument| jvm.memory.text(argument)?.strip_prefix(&prefix)?.parse().ok())
}
