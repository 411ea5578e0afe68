//! Pages that were given up with `MADV_FREE` are resident, but are no growth.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::json;

use super::record_from_its_start;
use crate::ledger::owner;
use crate::ledger::programs::compiled;
use crate::support::*;

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| compiled("lazy_free"));

#[test]
fn lazily_freed_pages_are_no_load_on_the_cgroup() {
    let Some(_machine) = shared() else { return };
    let look = |mode| {
        let group = TestCgroup::with_limit(70 * MIB);
        explain(&Target::start(&mut group.wrap(Command::new(&*PROGRAM).arg(mode))))
    };
    assert_eq!(look("keep")["findings"][0]["kind"], "high-memory-load");
    let freed = look("free-old");
    assert_near(owner(&freed, "unknown", "lazy_free"), 64 * MIB, 2, "the lazily freed pages");
    assert_eq!(freed["findings"], json!([]));
}

#[test]
fn lazily_freed_pages_go_to_their_owner_and_are_no_leak() {
    let Some(_machine) = shared() else { return };
    let record = |mode| record_from_its_start(Command::new(&*PROGRAM).arg(mode), &["--malloc", "off"]);
    let (kept, freed) = std::thread::scope(|scope| {
        let kept = scope.spawn(|| record("keep"));
        let freed = record("free");
        (kept.join().unwrap(), freed)
    });

    let report = kept.json();
    assert_eq!(report["findings"][0]["kind"], "native-leak", "{}", kept.stdout);
    assert_eq!(report["ledger"]["lazy_free"], 0);
    assert!(!kept.stdout.contains("lazy free"), "{}", kept.stdout);

    let report = freed.json();
    let grown = owner(&report, "other-mmap", "resident");
    assert!(grown > 20 * MIB, "{}", freed.stdout);
    // The census may fall between a write and its MADV_FREE, and the kernel applies the last few of those late.
    assert!((grown - 2 * MIB..=grown).contains(&owner(&report, "other-mmap", "lazy_free")), "{}", freed.stdout);
    assert!(owner(&report, "unknown", "lazy_free") < 2 * MIB, "{}", freed.stdout);
    assert_eq!(report["findings"], json!([]));
    assert!(freed.stdout.contains("lazy free") && !freed.stdout.contains("RSS grew"), "{}", freed.stdout);
}
