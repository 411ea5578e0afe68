//! Thread stacks whose guards are no mappings.

use std::process::Command;

use super::owner;
use super::programs::compiled;
use crate::support::*;

#[test]
fn stacks_are_found_within_one_mapping_and_their_guards_hold_nothing() {
    let Some(_machine) = shared() else { return };
    let target = Target::start(&mut Command::new(compiled("guarded_stacks")));
    let [stacks, written, other] = target.greeting[..] else { panic!("{:?}", target.greeting) };
    let report = explain(&target);
    let mappings = target.process.smaps().unwrap();
    let main = mappings.iter().find(|mapping| mapping.name == "[stack]").unwrap();

    assert_eq!(owner(&report, "thread-stacks", "reserved"), stacks + main.size() as i64);
    assert_near(owner(&report, "thread-stacks", "resident"), written, 5, "the stacks' pages");
    assert_near(owner(&report, "unknown", "resident"), other, 1, "the memory between them");
    let owners = report["ledger"]["owners"].as_array().unwrap();
    let sum = |field: &str| owners.iter().map(|owner| owner[field].as_u64().unwrap()).sum::<u64>();
    assert_eq!(report["ledger"]["rss"], sum("resident"));
    assert!(sum("swap") <= mappings.iter().map(|mapping| mapping.usage.swap).sum());
}
