//! What a snapshot does to its target, and when it is refused.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, Command, Stdio};

use memsampler_process::Process;
use rustix::process::Signal;

use super::{Snapshot, paths};
use crate::support::*;

pub fn full_collections(target: &mut Target) -> i64 {
    target.send("count");
    target.expect("done")[0]
}

pub fn forced_by(version: u32) -> i64 {
    if version == 8 { 2 } else { 1 }
}

#[track_caller]
fn refusal(target: &Target, options: &[&str]) -> String {
    let output = memsampler(&[&["heap", "--exact", "--pid", &target.pid()], options].concat());
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    String::from_utf8(output.stderr).unwrap()
}

/// A memsampler that has said what it is about to do.
struct Begun {
    child: Child,
    process: Process,
    stderr: BufReader<ChildStderr>,
}

impl Begun {
    fn on(target: &Target) -> Self {
        let mut command = Command::new(MEMSAMPLER);
        command.args(["heap", "--exact", "--pid", &target.pid()]).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let mut notice = String::new();
        stderr.read_line(&mut notice).unwrap();
        assert!(notice.contains("blocking GC"), "{notice}");
        let process = Process::open(child.id()).unwrap();
        wait_until("the snapshot is under way", || eventpipe_sessions(target) > 0 || process.has_exited());
        Self { child, process, stderr }
    }

    fn end(mut self) -> (Option<i32>, String) {
        let mut stderr = String::new();
        self.stderr.read_to_string(&mut stderr).unwrap();
        (self.child.wait().unwrap().code(), stderr)
    }
}

#[test]
fn it_forces_the_collections_that_it_announces_and_leaves_nothing() {
    on_each_runtime(|version| {
        let mut target = Target::dotnet(version, "Heaps.Steps");
        let snapshot = Snapshot::of(&target, &[]);
        let notice = snapshot.stderr.lines().next().unwrap();
        let announced = if version == 8 { "forces 2 blocking GCs" } else { "forces a blocking GC" };
        assert!(notice.contains(announced) && notice.contains("MiB of buffer"), "{notice}");
        wait_until("the sessions are gone", || eventpipe_sessions(&target) == 0);
        // Another session would force one more if the keyword were still on.
        explain(&target);
        assert_eq!(full_collections(&mut target), forced_by(version));
    });
}

#[test]
fn a_buffer_that_would_pass_the_cgroup_limit_is_refused_unless_forced() {
    on_each_runtime(|version| {
        let group = TestCgroup::with_limit(200 * MIB);
        let mut target = Target::start(&mut group.wrap(&dotnet_command(version, "Heaps.Steps")));
        (0..4).for_each(|_| drop(target.request()));
        let before = full_collections(&mut target);
        let error = refusal(&target, &[]);
        assert!(error.contains("200 MiB limit of cgroup") && error.contains("--force"), "{error}");
        assert_eq!(full_collections(&mut target), before);
        for options in [&["--force"][..], &["--buffer", "8MiB"]] {
            assert_near(Snapshot::of(&target, options).paths(&[]).sum("Shop.Heaps.Kept"), 80 * MIB, 1, "kept");
        }
    });
}

#[test]
fn lost_events_mark_the_snapshot_incomplete() {
    on_each_runtime(|version| {
        let snapshot = Snapshot::of(&Target::dotnet(version, "Heaps.Shapes"), &["--buffer", "1MiB"]);
        assert!(snapshot.stderr.contains("incomplete") && snapshot.stderr.contains("--buffer"), "{}", snapshot.stderr);
        assert!(super::succeed(&["report", &snapshot.path]).0.contains("incomplete"));
        assert!(paths(&snapshot.path, &[]).total() > 0);
    });
}

#[test]
fn a_process_that_cannot_be_asked_gets_its_reason() {
    let Some(_machine) = shared() else { return };
    assert!(refusal(&Target::native(&["mixed"]), &[]).contains("does not run .NET"));
    let Some(version) = runtimes().next() else { return };
    let target = Target::start(dotnet_command(version, "Heaps.Steps").env("DOTNET_EnableDiagnostics", "0"));
    assert!(refusal(&target, &[]).contains("no diagnostics socket"));
    freeze(&target.process);
    assert!(refusal(&target, &[]).contains("kill -CONT"));
    target.process.signal(Signal::CONT).unwrap();
}

#[test]
fn signals_and_an_exit_in_the_middle_leave_no_session_and_no_wait() {
    on_each_runtime(|version| {
        let mut target = Target::dotnet(version, "Heaps.Shapes");
        // The whole snapshot may be over before a signal arrives, which must do no harm either.
        for signal in [Signal::INT, Signal::TSTP, Signal::KILL] {
            let begun = Begun::on(&target);
            let _ = begun.process.signal(signal);
            let is_running =
                || !begun.process.has_exited() && begun.process.status().is_ok_and(|status| !status.stopped);
            wait_until("memsampler stops or exits", || !is_running());
            target.request();
            if signal != Signal::KILL {
                wait_until("the sessions are gone", || eventpipe_sessions(&target) == 0);
            }
            let _ = begun.process.signal(Signal::CONT);
            let (code, stderr) = begun.end();
            assert!(signal == Signal::KILL || code == Some(0), "{signal:?}: {stderr}");
        }
        let begun = Begun::on(&target);
        target.process.signal(Signal::KILL).unwrap();
        let (code, stderr) = begun.end();
        assert!(code == Some(1) && stderr.contains("has exited") || stderr.contains("snapshot taken"), "{stderr}");
    });
}
