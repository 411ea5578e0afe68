//! A slow leak amid busy churn is proven with the default options, and the churn is never blamed.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use crate::support::*;

const RATE: i64 = 40_000;
const INNOCENT: [&str; 2] = ["split_line", "queue_message"];

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| compile("slow_leak", "slow_leak", &["-g", "-pthread"]));

fn start(kind: &str) -> Target {
    Target::start(Command::new(&*PROGRAM).arg(kind))
}

#[track_caller]
fn assert_is_proven(kind: &str, culprit: &str) {
    let target = start(kind);
    let mut sampler = Sampler::attach(&target, &[]);
    let line = sampler.wait_for_lines("seen enough", 1, |line| line.starts_with("seen enough"));
    assert!(line.contains(&format!("{culprit} (slow_leak.c:")), "{kind}: {line}");
    let run = sampler.stop();
    let report = run.json();
    assert_eq!(report["quality"]["malloc_bursts"], true, "{kind}");
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{kind}: {}", run.stdout) };
    let summary = finding["summary"].as_str().unwrap();
    assert!(finding["kind"] == "native-leak" && finding["confidence"] == "high", "{kind}: {finding}");
    assert!(summary.contains(culprit) && INNOCENT.iter().all(|name| !summary.contains(name)), "{kind}: {summary}");
    assert_near(finding["bytes_per_second"].as_f64().unwrap() as i64, RATE, 25, kind);
    assert!(!run.stdout.contains("--malloc shim"), "{}", run.stdout);
}

#[test]
fn a_slow_leak_is_proven_whatever_hides_it() {
    let Some(_machine) = alone() else { return };
    let cases = [
        ("same-size", "drop_receipt"),
        ("queue", "drop_receipt"),
        ("large", "drop_receipt"),
        ("threads", "drop_receipt"),
        ("rare-path", "parse_order"),
    ];
    std::thread::scope(|scope| {
        for (kind, culprit) in cases {
            scope.spawn(move || assert_is_proven(kind, culprit));
        }
        scope.spawn(|| {
            let target = start("held");
            let sampler = Sampler::attach(&target, &[]);
            std::thread::sleep(Duration::from_secs(5));
            let contents = &sampler.stop().json()["contents"];
            assert_eq!(contents[0]["holder"][0], "receipts", "a list that grows at its head: {contents}");
        });
        let target = start("healthy");
        let sampler = Sampler::attach(&target, &[]);
        std::thread::sleep(Duration::from_secs(11));
        let run = sampler.stop();
        assert!(run.json()["verdict"] == "healthy" && !run.stderr.contains("seen enough"), "{}", run.stdout);
    });
}
