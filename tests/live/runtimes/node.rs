//! Node, with a perf map, with a jitdump and with neither.

use super::*;
use crate::support::shared;

const INTERPRETED: &str = "--interpreted-frames-native-stack";

/// V8 writes logs into its working directory.
fn record_node(flags: &[&str], scenario: &str) -> (Run, Vec<i64>) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("node");
    record(Target::start(command.args(flags).args([&program("node/leak.js"), scenario]).current_dir(&folder)), EXACT)
}

pub(super) fn buffers(run: &Run) -> Folded {
    let is_buffer = |(stack, bytes): &(Vec<String>, i64)| stack.last().unwrap() == "calloc" && bytes % 1024 == 0;
    Folded(run.folded("malloc-live").0.into_iter().filter(is_buffer).collect())
}

#[test]
fn a_perf_map_or_a_jitdump_names_the_function_in_every_tier() {
    let Some(_machine) = shared() else { return };
    for (flag, scenario) in [("--perf-basic-prof", "optimized"), ("--perf-prof", "known")] {
        // The optimizing compiler calls malloc thousands of times within milliseconds.
        let run =
            Run::without(&["lost_stacks"], || record_node(&[flag, INTERPRETED, "--allow-natives-syntax"], scenario).0);
        let path = ["uv_run", scenario, "handleOrder", "<anonymous leak.js:12>", "checkout"];
        assert_eq!(sum_in_order(&buffers(&run), &path), LEAKED, "{flag}");
        run.folded("malloc-total").assert_whole_and_named(100);
        assert_culprit(&run, "checkout  leak.js:7");
        assert_eq!(
            runtime(&run),
            format!("Node.js {}", stdout_of(Command::new("node").args(["-p", "process.versions.node"])))
        );
        assert_eq!(warnings(&run), [""; 0]);
    }
}

#[test]
fn no_flag_is_needed() {
    let Some(_machine) = shared() else { return };
    for flags in [&[][..], &["--perf-basic-prof"]] {
        let run = Run::without(&["lost_stacks"], || record_node(flags, "known").0);
        let path = ["uv_run", "known", "handleOrder", "<anonymous leak.js:12>", "checkout", "calloc"];
        assert_eq!((sum_in_order(&buffers(&run), &path), warnings(&run)), (LEAKED, vec![]));
        assert_culprit(&run, "checkout  leak.js:7");
    }
}

#[test]
fn code_that_takes_a_dead_functions_address_never_gets_its_name() {
    let Some(_machine) = shared() else { return };
    // The second has both files, whose entries must not disturb each other.
    for flag in ["--perf-basic-prof", "--perf-prof"] {
        let (run, reused) =
            record_node(&[flag, "--perf-basic-prof", INTERPRETED, "--expose-gc", "--no-compilation-cache"], "reuse");
        let buffers = buffers(&run);
        let sums: Vec<(i64, i64)> =
            (100..160).map(|number| (number, buffers.sum(&format!("f{number}")) / 1024)).collect();
        assert!(sums.iter().all(|&(number, kib)| kib == number || kib == 0), "{flag}: {sums:?}");
        assert!(reused[0] > 0 && sums.iter().any(|(_, kib)| *kib > 0), "{flag}: {reused:?} {sums:?}");
    }
}
