//! Reports on the `.nettrace` files that a runtime writes.

mod version_6;

use std::path::Path;

use serde_json::Value;

use crate::support::*;

fn json(path: &Path) -> Value {
    serde_json::from_str(&report(path, &["--format", "json"])).unwrap()
}

#[test]
fn a_verbose_trace_gives_allocations_and_survives_damage() {
    on_each_runtime(|version| {
        let mut counted = 0;
        let (folder, path) =
            nettrace(version, "Managed.Allocating", GC_VERBOSE, |target| counted = target.request()[0]);
        crate::managed::assert_allocations(|options| Folded::of(&path, options), counted);
        let process = &json(&path)["process"];
        assert!(
            process["comm"] == "Shop"
                && process["runtime"].as_str().unwrap().starts_with(&format!(".NET {version}.0."))
        );

        let whole = std::fs::read(&path).unwrap();
        let broken = folder.path().join("broken");
        let blocks = whole.windows(10).enumerate().filter(|(_, text)| text == b"EventBlock").map(|(at, _)| at);
        let middle = blocks.take_while(|&at| at < whole.len() / 2).last().unwrap();
        // A block's name follows three tags and three numbers.
        let block = middle - 15;
        let overwritten = [&whole[..block], &[0xff; 64], &whole[block + 64..]].concat();
        for (bytes, cause) in [(&whole[..block], "the trace is cut short"), (&overwritten[..], "damaged object header")]
        {
            std::fs::write(&broken, bytes).unwrap();
            assert_eq!(json(&broken)["quality"]["damage"], format!("at byte {block}, {cause}"));
            let read = Folded::of(&broken, &["--metric", "gc-alloc"]).total();
            assert!(read > 0 && read < counted * 11 / 10, "{read}");
        }
    });
}

#[test]
fn a_trace_of_collections_gives_their_findings() {
    on_each_runtime(|version| {
        let wait = |_: &mut Target| std::thread::sleep(std::time::Duration::from_secs(12));
        let (_folder, path) = nettrace(version, "Troubles.ManagedLeak", GC_COLLECT, wait);
        assert_eq!(json(&path)["findings"][0]["kind"], "managed-leak");
    });
}

#[test]
fn a_trace_of_an_event_source_gives_its_callers() {
    on_each_runtime(|version| {
        let (_folder, path) =
            nettrace(version, "Managed.Raising", "Shop-Legacy:0x1:5", |target| drop(target.request()));
        let calls = Folded::of(&path, &["--metric", "events"]).through(&["Shop-Legacy/Deprecated"]);
        assert_eq!((calls.sum("Shop.Managed.ExportOrders(int)"), calls.sum("Shop.Managed.PrintLabels()")), (60, 2));
    });
}

#[test]
fn a_newer_version_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, b"Nettrace\0\0\0\0\x07\0\0\0\0\0\0\0").unwrap();
    let output = memsampler(&["report", file.path().to_str().unwrap()]);
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("unsupported nettrace version 7"));
}
