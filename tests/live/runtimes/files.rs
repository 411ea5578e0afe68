//! Perf maps and jitdumps of any runtime: code that moves or is replaced, and files that are stale, damaged or hostile.

use std::sync::LazyLock;

use super::*;
use crate::support::{Sampler, shared};

fn jit(arguments: &[&str]) -> Target {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
        build("jit", |output| {
            let mut command = Command::new("cc");
            command.args(["-O2", "-fno-optimize-sibling-calls", "-o"]).arg(output).arg(program("jit/jit.c"));
            command
        })
    });
    Target::start(Command::new(&*PROGRAM).args(arguments))
}

/// The KiB that each compiled function has leaked, in order of name. Those without a name come first, as `?`.
fn leaks(run: &Run) -> Vec<(String, i64)> {
    let mut sums = std::collections::BTreeMap::new();
    for (stack, bytes) in run.folded("malloc-live").0.into_iter().filter(|(_, bytes)| *bytes >= 100 << 10) {
        assert!(stack.contains(&"main".into()), "{stack:?}");
        let caller = &stack[stack.len() - 2];
        *sums.entry(if caller.starts_with("[jit]") { "?".into() } else { caller.clone() }).or_default() += bytes >> 10;
    }
    sums.into_iter().collect()
}

fn describe(run: &Run) -> String {
    leaks(run).iter().map(|(name, kib)| format!("{name} {kib}")).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_jitdump_that_is_never_flushed_gives_names_and_lines_as_code_is_replaced_and_moved() {
    let Some(_machine) = shared() else { return };
    let run = Run::lossless(|| record(jit(&["dump"]), EXACT).0);
    assert_eq!((describe(&run).as_str(), warnings(&run)), ("first 100, second 600, third 800", vec![]));
    for place in ["first  shop.x:11", "second  shop.x:22", "third  shop.x:33"] {
        assert!(run.stdout.contains(place), "{}", run.stdout);
    }
}

#[test]
fn lines_without_times_never_name_the_code_that_was_there_before() {
    let Some(_machine) = shared() else { return };
    let leaks = leaks(&record(jit(&["reuse"]), EXACT).0);
    assert_eq!(leaks.iter().map(|(_, kib)| kib).sum::<i64>(), (101..=120).sum::<i64>() * 10);
    let named: Vec<(i64, i64)> =
        leaks.iter().filter_map(|(name, kib)| Some((name.strip_prefix('f')?.parse().unwrap(), *kib))).collect();
    assert!(
        !named.is_empty() && named.iter().all(|(number, kib)| kib % number == 0 && kib / number <= 10),
        "{leaks:?}"
    );
}

#[test]
fn the_map_of_the_program_before_an_exec_names_nothing_after_it() {
    let Some(_machine) = shared() else { return };
    let mut target = jit(&["exec"]);
    let sampler = Sampler::attach(&target, EXACT);
    target.send("");
    target.expect("ready");
    crate::support::wait_until("the new program is probed", || target.is_probed());
    target.request();
    assert_eq!(describe(&sampler.stop()), "? 300");
}

#[test]
fn a_bad_file_gives_no_wrong_name_and_one_line_with_the_cause() {
    let Some(_machine) = shared() else { return };
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let other = folder.path().join("other");
    for (scenario, names, cause) in [
        ("fifo", "? 300", Some("not a regular file")),
        ("link", "? 300", Some("is a link to another file")),
        ("foreign", "? 300", Some("belongs to user 12345")),
        ("old", "? 300", None),
        ("half", "? 300", Some("its last entry is unfinished")),
        ("sparse", "? 100, last 200", Some("it has a hole")),
        ("counts", "? 100, last 200", Some("a record is damaged")),
    ] {
        let run = record(jit(&[scenario, other.to_str().unwrap()]), EXACT).0;
        assert_eq!(describe(&run), names, "{scenario}");
        cause.map_or_else(|| assert_eq!(warnings(&run), [""; 0]), |cause| assert_warns_once(&run, cause));
    }
}

#[test]
fn a_map_that_grows_without_end_holds_nothing_up() {
    let Some(_machine) = shared() else { return };
    let run = record(jit(&["endless"]), EXACT).0;
    assert!(["? 300", "? 200, first 100"].contains(&describe(&run).as_str()), "{}", describe(&run));
    assert_warns_once(&run, "some names from");
}
