//! Small objects come from a runtime's own pools. The line that adds them to their holder is named all the same.

use std::time::Duration;

use serde_json::Value;

use super::*;
use crate::support::{Sampler, installed, memsampler, shared, wait_until};

#[track_caller]
fn assert_names_the_line_that_adds(command: &mut Command, source: &str) {
    let target = Target::start(command);
    let sampler = Sampler::attach(&target, &[]);
    let mut finding = Value::Null;
    wait_until("the leak has its line", || {
        std::thread::sleep(Duration::from_secs(2));
        let report = memsampler(&["report", sampler.path().to_str().unwrap(), "--format", "json"]);
        finding = serde_json::from_slice::<Value>(&report.stdout).unwrap_or_default()["findings"][0].clone();
        assert!(!finding["culprit"].as_str().unwrap_or_default().contains("render"), "{finding}");
        finding["source"] == source
    });
    let in_package = |name: &Value| name.as_str().unwrap().trim_start_matches("main.").to_owned();
    let found = [&finding["kind"], &finding["culprit"], &finding["holder"][0]].map(in_package);
    assert_eq!(found, ["managed-leak", "remember", "history"], "{finding}");
}

#[test]
fn in_python() {
    let (Some(_machine), Some(python)) = (shared(), installed("python")) else { return };
    let mut command = Command::new(python.join("bin/python3"));
    assert_names_the_line_that_adds(command.arg(program("python/visits.py")), "visits.py:20");
}

#[test]
fn in_node() {
    let Some(_machine) = shared() else { return };
    assert_names_the_line_that_adds(Command::new("node").arg(program("node/visits.js")), "visits.js:18");
}

#[test]
fn in_a_global_slice_of_go() {
    let Some(_machine) = shared() else { return };
    let built = build("go-visits", |output| {
        let mut command = Command::new("go");
        command.args(["build", "-o"]).arg(output).arg(program("go/visits.go"));
        command
    });
    assert_names_the_line_that_adds(&mut Command::new(built), "visits.go:23");
}
