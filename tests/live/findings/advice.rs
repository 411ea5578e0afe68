//! Advice does what it says when it is followed.

use memsampler_facts::units::size;
use serde_json::{Value, json};

use crate::ledger::programs::GcHeap;
use crate::support::*;

/// Starts a runtime with each of the two forms of the hard limit that the first finding gives.
pub fn assert_hard_limit_works(report: &Value, version: u32) {
    let advice = report["findings"][0]["advice"].as_str().unwrap();
    let value_of = |name: &str| advice.split_once(name).unwrap().1.split([' ', ',']).next().unwrap();
    let variable = [("GCHeapHardLimit", value_of("DOTNET_GCHeapHardLimit="))];
    let property = json!({"System.GC.HeapHardLimit": value_of("System.GC.HeapHardLimit=").parse::<u64>().unwrap()});
    let started = [GcHeap::start(version, 1, &variable, json!({})), GcHeap::start(version, 1, &[], property)];
    for heap in started.into_iter().flatten() {
        assert!(advice.contains(&format!("For {},", size(heap.available))), "{} from: {advice}", heap.available);
        assert!(heap.available >= report["findings"][0]["bytes"].as_i64().unwrap() && heap.available < 1024 * MIB);
    }
    assert!(advice.contains("hexadecimal"), "{advice}");
}
