//! The GC heap is found in each of its layouts, and memory beside it is not taken for it.

use serde_json::{Value, json};

use super::owner;
use super::programs::GcHeap;
use crate::support::*;

const SERVER: (&str, &str) = ("gcServer", "1");
const SEGMENTS: (&str, &str) = ("GCName", "libclrgc.so");

/// The program's own mapping is `mib` large.
#[track_caller]
fn assert_leaves_the_rest_unknown(report: &Value, mib: i64, what: &str) {
    let unknown = owner(report, "unknown", "resident");
    assert!((mib * MIB..(mib + 4) * MIB).contains(&unknown), "{what}: {}", report["ledger"]["owners"]);
    assert!(owner(report, "gc-bookkeeping", "resident") > 0, "{what}: {}", report["ledger"]["owners"]);
}

#[test]
fn segments_are_found_with_and_without_server_gc_and_a_hard_limit() {
    let Some(_machine) = alone() else { return };
    let limit = ("GCHeapHardLimit", "20000000");
    for version in [6].into_iter().chain(runtimes()) {
        // The first of these fills whole segments, which the kernel then merges with their neighbours.
        for (mib, settings) in [(140, &[][..]), (20, &[limit]), (20, &[SERVER]), (20, &[SERVER, limit])] {
            let settings = [settings, if version == 6 { &[] } else { &[SEGMENTS] }].concat();
            let Some(heap) = GcHeap::start(version, mib, &settings, json!({})) else { return };
            let report = explain(&heap.target);
            let what = format!(".NET {version} with {settings:?}");
            assert_near(owner(&report, "gc-heap", "committed"), heap.committed, 2, &what);
            assert!(owner(&report, "gc-heap", "resident") >= heap.objects * 99 / 100, "{what}");
            assert_leaves_the_rest_unknown(&report, mib, &what);
        }
    }
}

/// Lets the kernel make hugetlb pages as they are asked for, until it is dropped.
struct SurplusHugePages {
    before: String,
}

impl SurplusHugePages {
    const SETTING: &str = "/proc/sys/vm/nr_overcommit_hugepages";

    fn allow(pages: u64) -> Self {
        let before = std::fs::read_to_string(Self::SETTING).unwrap();
        std::fs::write(Self::SETTING, (before.trim().parse::<u64>().unwrap() + pages).to_string()).unwrap();
        Self { before }
    }
}

impl Drop for SurplusHugePages {
    fn drop(&mut self) {
        std::fs::write(Self::SETTING, &self.before).unwrap();
    }
}

#[test]
fn a_heap_of_large_pages_is_found() {
    let Some(_machine) = alone() else { return };
    let _pages = SurplusHugePages::allow(512);
    let large_pages = [("GCLargePages", "1"), ("GCHeapHardLimit", "4000000")];
    for version in [6].into_iter().chain(runtimes()) {
        for settings in [&[][..], &[SERVER]] {
            let Some(heap) = GcHeap::start(version, 8, &[settings, &large_pages].concat(), json!({})) else { return };
            let report = explain(&heap.target);
            let what = format!(".NET {version} with {settings:?}");
            let in_large_pages = owner(&report, "gc-heap", "hugetlb");
            assert!(in_large_pages >= heap.objects, "{what}: {}", report["ledger"]["owners"]);
            assert_eq!(report["ledger"]["hugetlb"], in_large_pages, "{what}");
            assert_leaves_the_rest_unknown(&report, 8, &what);
        }
    }
}
