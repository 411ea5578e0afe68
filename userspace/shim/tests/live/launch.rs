//! A command that is held at its exec.
#![expect(unsafe_code, reason = "only ptrace can stop a child right after its exec")]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use memsampler_shim::{Counters, Shim};
use rustix::process::{Pid, WaitOptions};

use crate::target::{Build, EACH, EXACT, Target, is_installed};

fn ptrace(request: libc::c_uint, pid: u32) -> std::io::Result<()> {
    // SAFETY: the requests in use, PTRACE_TRACEME and PTRACE_DETACH, read and write no memory.
    if unsafe { libc::ptrace(request, pid, 0usize, 0usize) } == 0 {
        Ok(())
    } else {
        Err(std::io::Error::last_os_error())
    }
}

fn hold(command: &mut Command, build: Build) -> Target {
    // SAFETY: the closure makes one system call, and so is async-signal-safe.
    let target = Target::spawn(unsafe { command.pre_exec(|| ptrace(libc::PTRACE_TRACEME, 0)) }, build);
    rustix::process::waitpid(Pid::from_raw(target.process.pid() as i32), WaitOptions::empty()).unwrap();
    target
}

fn release(target: &Target) {
    ptrace(libc::PTRACE_DETACH, target.process.pid()).unwrap();
    target.await_answer();
}

fn assert_armed_before_main(command: &mut Command, build: Build) {
    let target = hold(command, build);
    let mut shim = Shim::preloaded(Arc::clone(&target.process)).unwrap();
    shim.arm(EXACT).unwrap();
    release(&target);
    assert_eq!(shim.counters().unwrap(), Counters { samples: 1, weight: 123, freed: 1, kept: 0 });
    assert_eq!(target.count(&shim, "each"), EACH);
    drop(shim);
    target.run("each");
}

#[test]
fn sees_the_first_constructor() {
    need!(root);
    let build = Build::target("cc", "");
    assert_armed_before_main(&mut build.command(), build);
}

#[test]
fn sees_the_first_constructor_with_musl() {
    need!(root);
    need!(is_installed("musl-gcc"), "musl-gcc");
    let build = Build::target("musl-gcc", "");
    assert_armed_before_main(&mut build.command(), build);
}

#[test]
fn keeps_the_users_preload() {
    need!(root);
    let build = Build::target("cc", "");
    let allocator = build.compile("cc", "nesting.so", "-shared -fPIC");
    assert_armed_before_main(build.command().env("LD_PRELOAD", allocator), build);
}

#[test]
fn leaves_a_static_command_ready_to_run() {
    need!(root);
    let build = Build::target("cc", "-static");
    let target = hold(&mut build.command(), build);
    assert!(Shim::preloaded(Arc::clone(&target.process)).is_err());
    release(&target);
}

#[test]
fn refuses_a_process_that_is_traced_already() {
    need!(root);
    let build = Build::target("cc", "");
    let target = hold(&mut build.command(), build);
    assert!(target.try_load().err().unwrap().to_string().contains("is tracing this one"));
    release(&target);
}
