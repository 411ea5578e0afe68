//! Node, with a perf map, with a jitdump and with neither.

use super::*;
use crate::support::{assert_near, shared};

const INTERPRETED: &str = "--interpreted-frames-native-stack";

/// V8 writes logs into its working directory.
fn record_node(flags: &[&str], scenario: &str) -> Run {
    let folder = tempfile::tempdir().unwrap();
    record_exactly(Command::new("node").args(flags).args([&program("node/leak.js"), scenario]).current_dir(&folder))
}

fn buffers(run: &Run) -> Folded {
    let is_buffer = |(stack, bytes): &(Vec<String>, i64)| stack.last().unwrap() == "calloc" && bytes % 1024 == 0;
    Folded(run.folded("malloc-live").0.into_iter().filter(is_buffer).collect())
}

#[test]
fn a_perf_map_or_a_jitdump_names_the_function_in_every_tier() {
    let Some(_machine) = shared() else { return };
    for (flag, scenario) in [("--perf-basic-prof", "optimized"), ("--perf-prof", "known")] {
        let run = record_node(&[flag, INTERPRETED, "--allow-natives-syntax"], scenario);
        let path = ["uv_run", scenario, "handleOrder", "<anonymous leak.js:12>", "checkout"];
        assert_eq!(sum_in_order(&buffers(&run), &path), LEAKED, "{flag}");
        run.folded("malloc-total").assert_whole_and_named(100);
        assert_culprit(&run, "checkout  leak.js:6");
        assert_eq!(
            runtime(&run),
            format!("Node.js {}", stdout_of(Command::new("node").args(["-p", "process.versions.node"])))
        );
        assert_eq!(warnings(&run), [""; 0]);
    }
}

#[test]
fn without_its_flags_stacks_stay_whole_and_one_line_gives_the_flags() {
    let Some(_machine) = shared() else { return };
    for (flags, advice) in
        [(&[][..], "with --perf-basic-prof --interpreted"), (&["--perf-basic-prof"], "-native-stack too")]
    {
        let run = record_node(flags, "known");
        assert_near(sum_in_order(&buffers(&run), &["uv_run", "calloc"]), LEAKED, 1, "Buffers");
        assert_warns_once(&run, advice);
    }
}

#[test]
fn code_that_takes_a_dead_functions_address_never_gets_its_name() {
    let Some(_machine) = shared() else { return };
    for (flag, least_named) in [("--perf-basic-prof", 1), ("--perf-prof", 30)] {
        let run = record_node(&[flag, INTERPRETED, "--expose-gc"], "reuse");
        let buffers = buffers(&run);
        let sums: Vec<(i64, i64)> =
            (100..160).map(|number| (number, buffers.sum(&format!("f{number}")) / 1024)).collect();
        assert!(sums.iter().all(|&(number, kib)| kib == number || kib == 0), "{flag}: {sums:?}");
        assert!(sums.iter().filter(|(_, kib)| *kib > 0).count() >= least_named, "{flag}: {sums:?}");
    }
}
