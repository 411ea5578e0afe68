//! What goes wrong around a recording. `harmless`, `errors` and `processes` have the commoner cases.

mod sizes;
mod sweep;
mod tables;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rustix::process::Signal;

use crate::agent::wait_for_following;
use crate::errors::{after_mounting, assert_fails};
use crate::support::*;

/// What one request to the victim leaves in malloc. It also reserves a mebibyte.
pub const LEAK: i64 = 1001;

pub static VICTIM: LazyLock<PathBuf> = LazyLock::new(|| compile("victim", "victim", &["-pthread"]));

pub fn victim() -> Target {
    Target::start(&mut Command::new(&*VICTIM))
}

/// Gives the victim an order, and gets its answer.
pub fn order(victim: &mut Target, line: &str) -> i64 {
    victim.send(line);
    victim.expect("done")[0]
}

/// The bytes of all its mappings.
fn reserved(target: &Target) -> i64 {
    target.process.maps().unwrap().iter().map(|mapping| mapping.size() as i64).sum()
}

#[track_caller]
pub fn assert_unharmed(mut victim: Target) {
    victim.request();
    assert_eq!(victim.finish().code(), Some(3));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_is_refused_and_an_exec_of_one_ends_the_recording() {
    let Some(_machine) = shared() else { return };
    let small = compile("small", "small", &["-m32", "-nostdlib", "-static", "-fno-stack-protector"]);
    if Command::new(&small).output().is_err() {
        return println!("this kernel runs no 32-bit programs");
    }
    let mut target = Target::start(Command::new(&*VICTIM).arg(small));
    let sampler = Sampler::attach(&target, EXACT);
    target.request();
    target.process.signal(Signal::USR1).unwrap();
    target.expect("ready");
    let run = sampler.wait();
    assert!(run.status.success() && run.stdout.contains("started a 32-bit program"), "{}", run.stdout);
    assert_eq!(run.folded("malloc-total").sum("leaks"), LEAK);
    for command in [&[][..], &["explain"], &["heap"]] {
        assert_fails(&memsampler(&[command, &["--pid", &target.pid()]].concat()), 1, "32-bit");
    }
    assert_unharmed(target);
}

#[test]
fn a_process_without_its_main_thread_is_followed_but_for_malloc() {
    let Some(_machine) = shared() else { return };
    let mut target = victim();
    let mut sampler = Sampler::attach(&target, EXACT);
    target.request();
    order(&mut target, "leave-main");
    sampler.wait_for_message("warning: malloc is no longer watched, because the main thread");
    target.request();
    let run = sampler.stop();
    assert_eq!((run.folded("malloc-total").sum("leaks"), run.folded("reserved").sum("reserves")), (LEAK, 2 * MIB));

    assert_fails(&memsampler(&[&["--pid", &target.pid()], EXACT].concat()), 1, "--malloc off");
    let run = Run::of_request(&mut target, &[]);
    assert!(run.stdout.contains("malloc is not watched, because the main thread"), "{}", run.stdout);
    assert_eq!((run.folded("reserved").sum("leaks"), run.folded("reserved").total()), (MIB, reserved(&target)));
    assert_unharmed(target);
}

#[test]
fn a_seccomp_filter_that_kills_for_the_shims_calls_keeps_it_out() {
    let Some(_machine) = shared() else { return };
    let mut target = victim();
    order(&mut target, "filter");
    assert_fails(&memsampler(&["--pid", &target.pid(), "--malloc", "shim"]), 1, "seccomp filter forbids");
    assert_unharmed(target);
}

#[test]
fn a_runtime_that_stops_answering_does_not_hold_up_the_report() {
    let Some(_machine) = shared() else { return };
    let Some(version) = runtimes().last() else { return };
    let mut target = Target::dotnet(version, "Leaks.LargeMapping");
    let sampler = Sampler::attach(&target, &["--malloc", "off"]);
    target.request();
    freeze(&target.process);
    assert!(sampler.stop().stdout.contains(&format!(".NET {version}")));
    target.process.signal(Signal::CONT).unwrap();
    target.request();
    assert!(target.finish().success());
}

#[test]
fn a_full_disk_is_named_and_the_snapshot_is_still_shown() {
    let Some(_machine) = shared() else { return };
    let full = "mount -t tmpfs -o size=4k none /mnt && (head -c 1M /dev/zero > /mnt/filler 2> /dev/null || true)";
    let recording = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings/version-1.msrec");
    for output in ["/mnt/x.html", "/mnt/x.msrec"] {
        assert_fails(&after_mounting(full, &["report", recording, "-o", output]), 1, "free some space");
    }
    let Some(version) = runtimes().last() else { return };
    let target = Target::dotnet(version, "Heaps.Steps");
    let output = after_mounting(full, &["heap", "--pid", &target.pid(), "-o", "/mnt/x.msrec"]);
    let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.code() == Some(1) && stderr.contains("free some space"), "{stderr}");
    assert!(stdout.contains("live on the GC heap") && !stderr.contains("saved"), "{stdout}");
}

#[test]
fn ctrl_z_on_the_agent_lets_go_of_every_process() {
    let Some(_machine) = shared() else { return };
    let group = TestCgroup::with_limit(4096 * MIB);
    let targets = [(); 4].map(|()| Target::start(&mut group.wrap(&Command::new(&*VICTIM))));
    let mut command = Command::new(MEMSAMPLER);
    command.process_group(0).args(["agent", "--min-age", "0", "--cgroup"]).arg(group.path()).args(EXACT);
    let folder = tempfile::tempdir().unwrap();
    command.arg("--output-dir").arg(folder.path());
    let mut agent = Sampler::start(&mut command);
    targets.iter().for_each(|target| wait_for_following(&mut agent, target));
    agent.process.signal(Signal::TSTP).unwrap();
    wait_until("the agent has stopped", || agent.process.status().unwrap().stopped);
    assert!(!targets.iter().any(Target::is_probed));
    agent.process.signal(Signal::CONT).unwrap();
    wait_until("the probes are back", || targets.iter().all(Target::is_probed));
    agent.stop();
    targets.into_iter().for_each(assert_unharmed);
}
