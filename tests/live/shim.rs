//! The known answers again, through the shim. `userspace/shim` has the tests of loading and unloading it.

use std::io::Write;
use std::process::Command;

use rustix::process::Signal;

use crate::dotnet::CHECKOUT;
use crate::support::*;

const SHIM: &[&str] = &["--malloc", "shim"];
const EXACT_SHIM: &[&str] = &["--malloc", "shim", "--sample-interval", "0"];

#[test]
fn every_entry_point_is_exact_and_no_code_is_touched() {
    let Some(_machine) = alone() else { return };
    let mut target = Target::native(&["family"]);
    let sampler = Sampler::attach(&target, EXACT_SHIM);
    assert!(!target.is_probed());
    target.request();
    let run = sampler.stop();
    crate::malloc::assert_family_is_exact(&run);
    assert_eq!(run.folded("malloc-live").through(&["family", "by_calloc", "calloc"]).total(), 100 * 1002);
    assert_eq!(
        (&run.json()["quality"]["malloc_mode"], &run.json()["quality"]["frees_bypass_shim"]),
        (&"shim".into(), &false.into())
    );
}

#[test]
fn a_command_is_exact() {
    let Some(_machine) = alone() else { return };
    let mut sampler = Sampler::record(
        &mut Command::new(MEMSAMPLER),
        &[EXACT_SHIM, &["--", Target::program().to_str().unwrap(), "family"]].concat(),
    );
    sampler.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    let run = sampler.wait();
    assert_eq!(run.status.code(), Some(3), "{}", run.stderr);
    crate::malloc::assert_family_is_exact(&run);
}

#[test]
fn estimates_are_unbiased() {
    let Some(_machine) = alone() else { return };
    crate::malloc::assert_unbiased(&[SHIM, &["--sample-interval", "16k"]].concat());
    crate::malloc::assert_unbiased(SHIM);
}

#[test]
fn blocks_pass_between_threads_and_the_peak_is_right() {
    let Some(_machine) = alone() else { return };
    let live = Run::of_request(&mut Target::native(&["threads"]), EXACT_SHIM).folded("malloc-live");
    assert_eq!((live.through(&["on_thread", "by_malloc"]).total(), live.sum("trading")), (8 * 1001, 0));
    assert_eq!(
        Run::of_request(&mut Target::native(&["peak"]), EXACT_SHIM).folded("malloc-peak").sum("holds_at_peak"),
        3_000_000
    );
}

#[test]
fn dotnet_leaks_name_their_method_and_all_its_callers() {
    let Some(_machine) = alone() else { return };
    for version in runtimes() {
        crate::dotnet::assert_known_leaks(&Run::lossless(|| {
            Run::of_request(&mut Target::dotnet(version, "Leaks.Known"), EXACT_SHIM)
        }));
    }
}

#[test]
fn a_small_leak_in_a_loaded_service_is_proven() {
    let Some(_machine) = alone() else { return };
    // It is slow, and other tests have the shim and the loaded service on each version.
    for version in runtimes().take(1) {
        let service = Target::dotnet(version, "Web.Serve");
        crate::dotnet::load(&service, "leak", 5);
        let sampler = Sampler::attach(&service, &[SHIM, &["--duration", "10s"]].concat());
        crate::dotnet::load(&service, "leak", 11);
        let run = sampler.wait();
        crate::findings::assert_first(&run.json(), "native-leak", Some(CHECKOUT));
        run.folded("malloc-total").assert_whole_and_named(99);
    }
}

#[test]
fn frees_that_bypass_the_shim_are_reported_and_no_leak_is_claimed() {
    let check = |run: Run| {
        let text = run.stdout.replace('\n', " ");
        assert!(text.contains("some frees bypass the shim") && text.contains("--malloc probe"), "{}", run.stdout);
        assert_eq!(run.json()["findings"], serde_json::json!([]));
    };
    on_each_runtime(|version| {
        check(
            Sampler::attach(&Target::dotnet(version, "Troubles.MixedFrees"), &[SHIM, &["--duration", "8s"]].concat())
                .wait(),
        )
    });
    let Some(_machine) = shared() else { return };
    check(Run::of_request(&mut Target::native(&["bypass", "frees"]), SHIM));
}

#[test]
fn a_leak_that_bypasses_the_shim_shows_in_the_arena_totals() {
    let Some(_machine) = shared() else { return };
    // A look would find these blocks lost.
    let options = [SHIM, &["--no-contents"]].concat();
    let report = Run::of_request(&mut Target::native(&["bypass", "leaks"]), &options).json();
    assert!(
        report["findings"][0]["summary"].as_str().is_some_and(|summary| summary.contains("bypass the shim")),
        "{}",
        report["findings"]
    );
    assert_eq!(report["findings"][0]["stack"], serde_json::json!([]));
}

#[test]
fn a_second_memsampler_is_refused_until_the_first_has_died() {
    let Some(_machine) = alone() else { return };
    let mut target = Target::native(&["family"]);
    let first = Sampler::attach(&target, EXACT_SHIM);
    crate::errors::assert_fails(&memsampler(&[&["--pid", &target.pid()], SHIM].concat()), 1, "memsampler");
    first.process.signal(Signal::KILL).unwrap();
    first.wait();
    target.request();
    crate::malloc::assert_family_is_exact(&Run::of_request(&mut target, EXACT_SHIM));
}

#[test]
fn the_program_after_an_exec_gets_a_new_shim() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::native(&["exec"]);
    let sampler = Sampler::attach(&target, EXACT_SHIM);
    target.send("");
    target.expect("ready");
    wait_until("the shim is back", || {
        target.process.maps().unwrap().iter().any(|mapping| mapping.name.contains("memsampler-shim"))
    });
    // It is armed a moment after it is mapped.
    std::thread::sleep(std::time::Duration::from_secs(2));
    target.request();
    let live = sampler.stop().folded("malloc-live");
    assert_eq!((live.sum("in_child"), live.through(&["main", "peak", "holds_after_peak"]).total()), (0, 1_000_000));
}

#[test]
fn a_static_program_is_refused_and_runs_on() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::start(Command::new(workloads("static-for-shim", &["-static"])).arg("peak"));
    crate::errors::assert_fails(&memsampler(&[&["--pid", &target.pid()], SHIM].concat()), 1, "--malloc");
    target.request();
}
