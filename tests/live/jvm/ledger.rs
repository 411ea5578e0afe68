//! The ledger and the findings.

use serde_json::Value;

use super::*;

fn entry<'a>(ledger: &'a Value, list: &str, key: &str, name: &str) -> &'a Value {
    ledger[list].as_array().unwrap().iter().find(|entry| entry[key] == name).unwrap_or_else(|| panic!("{ledger}"))
}

#[test]
fn explain_finds_the_heap_metaspace_and_the_code_cache() {
    on_each_jdk(|version| {
        // The two kinds of heap: one reservation, with G1's tables, and pieces of a memory file.
        let collector = if version == 17 { "-XX:+UseG1GC" } else { "-XX:+UseZGC" };
        let mut target = Target::start(&mut shop(version, &[collector, "-Xms128m", "-Xmx512m", COMPILED], "memory"));
        target.request();
        let truth = target.request();
        let report = explain(&target);
        let ledger = &report["ledger"];
        let bytes = |entry: &Value, field: &str| entry[field].as_i64().unwrap();
        let [heap, code, unknown] =
            ["gc-heap", "runtime-code", "unknown"].map(|name| entry(ledger, "owners", "owner", name));
        let [metaspace, code_cache] = ["metaspace", "code-cache"].map(|name| entry(ledger, "parts", "part", name));
        assert_near(bytes(heap, "committed"), truth[0], 4, "the heap");
        assert!(bytes(heap, "resident") >= 400 * 100_000, "{heap}");
        assert_near(bytes(metaspace, "committed"), truth[1], 2, "metaspace");
        assert_near(bytes(code_cache, "committed"), truth[2], 2, "the code cache");
        assert_eq!(bytes(code, "resident"), bytes(metaspace, "resident") + bytes(code_cache, "resident"));
        assert!(version != 17 || bytes(unknown, "resident") < bytes(ledger, "rss") / 10, "{ledger}");
        assert!(report["process"]["runtime"].as_str().unwrap().starts_with(&format!("OpenJDK {version}")));
        assert_eq!(report["findings"], serde_json::json!([]));
        assert!(!has_listener(&target));
    });
}

fn findings(version: u32, scenario: &str) -> Value {
    let target = Target::start(&mut shop(version, &[], scenario));
    let options = ["--malloc", "probe", "--sample-interval", "16KiB", "--duration", "6s"];
    Sampler::attach(&target, &options).wait().json()["findings"].clone()
}

#[test]
fn a_steady_leak_of_direct_buffers_gets_advice_for_java() {
    on_jdks(&[17], |version| {
        let findings = findings(version, "steady");
        assert_eq!(findings.as_array().unwrap().len(), 1, "{findings}");
        assert_eq!(findings[0]["kind"], "native-leak");
        assert!(findings[0]["summary"].as_str().unwrap().starts_with(CHECKOUT), "{findings}");
        assert!(findings[0]["advice"].as_str().unwrap().contains("-XX:MaxDirectMemorySize"), "{findings}");
    });
}

#[test]
fn a_healthy_jvm_has_no_findings() {
    on_jdks(&[25], |version| assert_eq!(findings(version, "healthy"), serde_json::json!([])));
}
