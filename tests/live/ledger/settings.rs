//! The settings that are shown are those in force.

use std::process::Command;

use serde_json::{Value, json};

use super::programs::{GcHeap, compiled};
use crate::support::*;

/// The text and the JSON of one look at a program whose arenas keep freed memory.
fn look(command: &mut Command) -> (String, Value) {
    let target = Target::start(command);
    let text = String::from_utf8(memsampler(&["explain", "--pid", &target.pid()]).stdout).unwrap();
    let report = explain(&target);
    assert_eq!(report["findings"][0]["kind"], "allocator-retention");
    (text.split_whitespace().collect::<Vec<_>>().join(" "), report)
}

#[test]
fn malloc_is_tuned_by_variables_by_tunables_or_by_mallopt() {
    let Some(_machine) = shared() else { return };
    let program = compiled("arenas");
    let (text, _) = look(&mut Command::new(&program));
    // The free memory is between live blocks, where no setting reaches it.
    assert!(text.contains("7 malloc arenas") && text.contains("Call malloc_trim(0)"), "{text}");

    let tunables = "glibc.malloc.mxfast=64:glibc.malloc.trim_threshold=0x100000:glibc.malloc.arena_max=4";
    // A tunable wins over its variable.
    let by_tunables = look(Command::new(&program).env("GLIBC_TUNABLES", tunables).env("MALLOC_ARENA_MAX", "5"));
    assert_eq!(by_tunables.1["settings"]["GLIBC_TUNABLES"], tunables);
    let variables = [("MALLOC_ARENA_MAX", "4"), ("MALLOC_TRIM_THRESHOLD_", "1048576")];
    let by_variables = look(Command::new(&program).envs(variables));
    let by_mallopt = look(Command::new(&program).arg("mallopt"));
    for (text, report) in [by_tunables, by_variables, by_mallopt] {
        let expected =
            json!({"arena_max": 4, "trim_threshold": MIB, "mmap_threshold": 128 << 10, "fixed_thresholds": true});
        assert_eq!(report["ledger"]["malloc"]["settings"], expected);
        assert!(text.contains("4 malloc arenas (at most 4), trim threshold 1.0 MiB"), "{text}");
        assert!(!text.contains("Set MALLOC_"), "{text}");
    }
}

#[test]
fn the_hard_limit_is_read_as_the_runtime_reads_it() {
    on_each_runtime(|version| {
        let in_file = |value: Value| json!({"System.GC.HeapHardLimit": value});
        let cases = [
            (&[("GCHeapHardLimit", "10000000MB")][..], json!({}), Some(256 * MIB)),
            (&[("GCHeapHardLimit", "none")], in_file(100_000_000.into()), None),
            (&[], in_file("100000000".into()), Some(100_000_000)),
            (&[], in_file("01000000000".into()), Some(128 * MIB)),
            (&[], json!({"GCHeapHardLimit": 100_000_000, "System.GC.TotalPhysicalMemory": 200_000_000}), None),
        ];
        for (variables, properties, limit) in cases {
            // Without diagnostics the runtime cannot be asked.
            let variables = [variables, &[("EnableDiagnostics", "0")]].concat();
            let Some(heap) = GcHeap::start(version, 1, &variables, properties) else { return };
            let shown = explain(&heap.target)["settings"]["heap hard limit"].as_str().map(|text| text.parse().unwrap());
            match limit {
                Some(limit) => assert_eq!((shown, heap.available), (Some(limit), limit), "{variables:?}"),
                // A limit on the tests' own cgroup implies one for the heap.
                None => assert!(heap.available > 256 * MIB && shown.is_none_or(|shown| shown == heap.available)),
            }
        }
    });
}
