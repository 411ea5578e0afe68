//! A target near its limit is asked for nothing that does not fit.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::agent::{start_agent, wait_for_following};
use crate::errors::assert_fails;
use crate::faults::{VICTIM, assert_unharmed};
use crate::ledger::owner;
use crate::support::*;

const MAIN: &str = "Shop.Program.Main(string[])";
const OOM_KILLED: i32 = 5;

/// Its methods are tiny, so their code says little of their number.
fn with_methods(version: u32, count: u32, group: &TestCgroup) -> Target {
    let mut command = group.wrap(dotnet_command(version, "ManyMethods.Tiny").arg(count.to_string()));
    // Otherwise it would go on compiling, and growing, by itself.
    Target::start(command.env("DOTNET_TieredCompilation", "0"))
}

fn anonymous_bytes(target: &Target) -> i64 {
    memsampler_process::keyed_number(&target.process.read_proc("status").unwrap(), "RssAnon").unwrap() as i64
}

/// The number that follows `words` in `text`.
fn number_after(text: &str, words: &str) -> i64 {
    let rest = text.split_once(words).unwrap_or_else(|| panic!("no {words:?} in {text}")).1;
    rest.split_whitespace().next().unwrap().replace(',', "").parse().unwrap()
}

#[test]
fn dotnet_is_asked_only_for_what_fits_below_every_limit() {
    let Some(_machine) = shared() else { return };
    // It is slow, and only .NET 8 keeps a record for each method.
    for version in runtimes().take(1) {
        let outer = TestCgroup::with_limit(1024 * MIB);
        let inner = outer.child("inner");
        let mut target = with_methods(version, 25_000, &inner);
        target.request();
        let before = anonymous_bytes(&target);

        outer.leave(10 * MIB);
        let run = Run::of_request(&mut target, &[]);
        assert!(run.stderr.contains("cannot get GC events") && run.stderr.contains("is left below"));
        let folder = tempfile::tempdir().unwrap();
        let mut agent = start_agent(&outer, &["--output-dir", folder.path().to_str().unwrap()]);
        wait_for_following(&mut agent, &target);
        agent.stop();
        explain(&target);
        assert!(anonymous_bytes(&target) - before < MIB, "{before} to {}", anonymous_bytes(&target));

        // A rundown would first not fit, and then stall the JIT for too long. The names come from outside.
        for left in [40 * MIB, 700 * MIB] {
            outer.leave(left);
            let run = Run::of_request(&mut target, EXACT);
            assert!(run.folded("malloc-total").sum(MAIN) > 0 && !run.stderr.contains("no names"), "{}", run.stderr);
            assert!(anonymous_bytes(&target) - before < 5 * MIB);
        }

        let in_use = owner(&explain(&target), "malloc-in-use", "resident");
        let before = anonymous_bytes(&target);
        let run = Run::of_request(&mut target, &[EXACT, &["--rundown", "on"]].concat());
        let report = run.json();
        assert!(run.stderr.contains("stall the JIT"), "{}", run.stderr);
        assert_near(number_after(&run.stderr, "listing about"), 27_000, 15, "methods");
        assert!(run.folded("malloc-total").sum(MAIN) > 0 && run.folded("malloc-total").sum("[diagnostics]") == 0);
        assert!(anonymous_bytes(&target) - before > 8 * MIB);
        assert_near(owner(&report, "diagnostics", "resident"), anonymous_bytes(&target) - before, 15, "diagnostics");
        assert_near(owner(&report, "malloc-in-use", "resident"), in_use, 15, "malloc");
        assert!(target.finish().success());
    }
}

#[test]
fn the_shim_is_refused_where_it_does_not_fit_and_is_diagnostics_where_it_does() {
    let Some(_machine) = shared() else { return };
    let group = TestCgroup::with_limit(512 * MIB);
    let mut target = Target::start(&mut group.wrap(&Command::new(&*VICTIM)));
    group.leave(2 * MIB);
    assert_fails(&memsampler(&["--pid", &target.pid(), "--malloc", "shim"]), 1, "is left below");
    group.leave(100 * MIB);
    let report = Run::of_request(&mut target, &["--malloc", "shim"]).json();
    assert!(owner(&report, "diagnostics", "committed") > MIB && owner(&report, "shared-memory", "committed") == 0);
    assert_unharmed(target);
}

#[test]
fn memsampler_does_not_crowd_a_target_whose_cgroup_it_shares() {
    let Some(_machine) = shared() else { return };
    let group = TestCgroup::with_limit(200 * MIB);
    let target = Target::start(&mut group.wrap(&Command::new(&*VICTIM)));
    let mut command = Command::new(MEMSAMPLER);
    command.args(["--pid", &target.pid(), "--malloc", "off"]);
    assert_fails(&group.wrap(&command).output().unwrap(), 1, "shares a limit with process");
    Sampler::start(&mut command).stop();
    Sampler::start(&mut group.wrap(command.arg("--force"))).stop();
    assert_unharmed(target);
}

#[test]
fn memsampler_gives_back_what_its_looks_needed() {
    let Some(_machine) = shared() else { return };
    for version in runtimes().take(1) {
        let target = Target::dotnet(version, "Web.Serve");
        let sampler = Sampler::attach(&target, &["--malloc", "off"]);
        // glibc begins to keep large blocks with the second look.
        std::thread::sleep(std::time::Duration::from_secs(12));
        let pid = sampler.process.pid().to_string();
        wait_until("little of its heap is free", || {
            let report = memsampler(&["explain", "--quick", "--pid", &pid, "--format", "json"]).stdout;
            owner(&serde_json::from_slice(&report).unwrap(), "malloc-free", "resident") < 12 * MIB
        });
        sampler.stop();
    }
}

#[test]
fn an_oom_kill_opens_the_report_and_sets_the_status() {
    let Some(_machine) = shared() else { return };
    let group = TestCgroup::with_limit(64 * MIB);
    let mut target = Target::start(&mut group.wrap(&Command::new(&*VICTIM)));
    let sampler = Sampler::attach(&target, &[]);
    let tracer = Sampler::start(Command::new(MEMSAMPLER).args(["trace", "--pid", &target.pid(), "--min-size", "1GB"]));
    target.send("hold 10000000");
    assert_eq!(target.finish().signal(), Some(libc::SIGKILL));
    let run = sampler.wait();
    assert_eq!((run.status.code(), tracer.wait().status.code()), (Some(OOM_KILLED), Some(OOM_KILLED)));
    assert!(run.stdout.starts_with("OOM-killed") && !run.stdout.contains("No findings"), "{}", run.stdout);
    assert!(run.report(&[]).lines().next().unwrap().contains("64.0 MiB"));
}

#[test]
fn an_oom_kill_during_the_attach_is_named_too() {
    let Some(_machine) = shared() else { return };
    for version in runtimes().take(1) {
        let group = TestCgroup::with_limit(512 * MIB);
        let mut target = Target::start(&mut group.wrap(&dotnet_command(version, "Oom.Run")));
        // A stopped runtime holds the attach up for a while, which is where the kill must fall.
        freeze(&target.process);
        let mut sampler = Command::new(MEMSAMPLER);
        let sampler = sampler.args(["--pid", &target.pid()]).stdout(std::process::Stdio::piped());
        let sampler = sampler.stderr(std::process::Stdio::piped()).spawn().unwrap();
        let attaching = memsampler_process::Process::open(sampler.id()).unwrap();
        wait_until("the attach is under way", || attaching.find_thread("runtimes").is_some());
        freeze(&attaching);
        target.process.signal(rustix::process::Signal::CONT).unwrap();
        target.send("flood");
        group.leave(8 * MIB);
        assert_eq!(target.finish().signal(), Some(libc::SIGKILL));
        attaching.signal(rustix::process::Signal::CONT).unwrap();
        let output = sampler.wait_with_output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(OOM_KILLED) && stderr.contains("the OOM killer killed"), "{stderr}");
    }
}
