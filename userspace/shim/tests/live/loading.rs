//! The ways into a running process, and the refusals.

use std::cell::RefCell;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use memsampler_process::Process;
use memsampler_shim::{RuntimeLoad, Shim};
use rustix::process::Signal;

use crate::target::{ADAPTIVE, Build, EACH, EXACT, Target, is_installed, wait_until};

fn assert_refused(target: &Target, reason: &str) {
    let maps = target.process.maps().unwrap();
    let descriptors = target.descriptors();
    let error = format!("{:#}", target.try_load().err().unwrap());
    assert!(error.contains(reason) && !error.contains('\n'), "{error}");
    assert_eq!((target.process.maps().unwrap(), target.descriptors()), (maps, descriptors));
}

/// The target checks that its wait ends for SIGUSR1 and nothing else.
fn load_during(command: &str, syscalls: &[libc::c_long]) {
    let target = Target::new();
    target.run(command);
    let is_waiting = || {
        let current = target.process.read_proc("syscall").unwrap();
        syscalls.is_empty() || syscalls.iter().any(|number| current.starts_with(&format!("{number} ")))
    };
    wait_until(is_waiting);
    let shim = target.armed(EXACT);
    wait_until(is_waiting);
    target.process.signal(Signal::USR1).unwrap();
    target.await_answer();
    assert_eq!(target.count(&shim, "each"), EACH);
}

#[test]
fn into_a_thread_blocked_in_read() {
    need!(root);
    let target = Target::new();
    target.await_syscall(libc::SYS_read);
    let descriptors = target.descriptors();
    assert_eq!(target.count(&target.armed(EXACT), "each"), EACH);
    assert_eq!(target.copies(), ["/memfd:memsampler-shim (deleted)"]);
    assert_eq!(target.descriptors(), descriptors);
}

#[test]
fn into_a_thread_in_nanosleep() {
    need!(root);
    load_during("sleep_long", &[libc::SYS_nanosleep, libc::SYS_clock_nanosleep, libc::SYS_restart_syscall]);
}

/// Made anew, the call would sleep for all of its time again.
#[test]
fn a_sleep_goes_on_where_it_was() {
    need!(root);
    let target = Target::new();
    target.run("sleep_long");
    target.await_syscall(libc::SYS_clock_nanosleep);
    let _shim = target.armed(EXACT);
    target.await_syscall(libc::SYS_restart_syscall);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_sleep_begins_anew_where_a_filter_would_kill_for_resuming_it() {
    need!(root);
    let target = Target::new();
    target.run(&format!("forbid {}", libc::SYS_restart_syscall));
    target.run("sleep_long");
    target.await_syscall(libc::SYS_clock_nanosleep);
    let shim = target.armed(EXACT);
    target.await_syscall(libc::SYS_clock_nanosleep);
    target.process.signal(Signal::USR1).unwrap();
    target.await_answer();
    assert_eq!(target.count(&shim, "each"), EACH);
}

#[test]
#[cfg(target_arch = "aarch64")]
fn into_a_thread_that_uses_scalable_vectors() {
    need!(root);
    load_during("spin_in_vectors", &[]);
}

#[test]
fn into_a_thread_in_epoll_wait() {
    need!(root);
    #[cfg(target_arch = "x86_64")]
    load_during("poll_long", &[libc::SYS_epoll_wait, libc::SYS_epoll_pwait]);
    #[cfg(target_arch = "aarch64")]
    load_during("poll_long", &[libc::SYS_epoll_pwait]);
}

#[test]
fn into_a_thread_spinning_in_malloc() {
    need!(root);
    load_during("spin", &[]);
}

#[test]
fn into_a_thread_in_a_restartable_sequence() {
    need!(root);
    load_during("spin_in_rseq", &[]);
}

#[test]
fn into_a_thread_under_a_hail_of_signals() {
    need!(root);
    let target = Target::new();
    target.run("signal_self");
    for _ in 0..20 {
        assert_eq!(target.count(&target.armed(EXACT), "each"), EACH);
    }
    target.run("calm");
}

#[test]
fn through_a_runtime() {
    need!(root);
    let target = Target::new();
    target.run(&format!("forbid {}", libc::SYS_memfd_create));
    let asked = RefCell::new(String::new());
    let request = |path: &str| {
        target.run(path);
        asked.replace(path.to_owned());
        RuntimeLoad::Asked
    };
    let mut shim = Shim::load(Arc::clone(&target.process), &request).unwrap();
    shim.arm(EXACT).unwrap();
    assert_eq!(target.count(&shim, "each"), EACH);
    assert_eq!(target.copies(), [format!("{} (deleted)", asked.borrow())]);
}

#[test]
fn past_a_runtime_that_does_nothing() {
    need!(root);
    let target = Target::new();
    let mut shim = Shim::load(Arc::clone(&target.process), &|_| RuntimeLoad::Asked).unwrap();
    shim.arm(EXACT).unwrap();
    assert_eq!(target.count(&shim, "each"), EACH);
}

#[test]
fn into_a_locked_down_container() {
    need!(root);
    let can_unshare = Command::new("unshare").args(["-mpf", "true"]).status().is_ok_and(|status| status.success());
    need!(can_unshare && is_installed("setpriv"), "unshare and setpriv");
    let build = Build::target("cc", "");
    std::fs::set_permissions(build.path(), PermissionsExt::from_mode(0o755)).unwrap();
    let script = "mkdir root && mount --rbind / root && exec 3<target && cd root && mount -t proc none proc && \
                  mount -o remount,bind,ro . && \
                  for path in tmp dev/shm var/tmp run; do mount -t tmpfs -o noexec none $path || exit; done && \
                  exec chroot . setpriv --reuid 65534 --regid 65534 --clear-groups /proc/self/fd/3";
    let mut target = Target::start(Command::new("unshare").args(["-mpf", "--kill-child", "sh", "-c", script]), build);
    let children = target.process.read_proc(&format!("task/{}/children", target.process.pid())).unwrap();
    target.process = Arc::new(Process::open(children.trim().parse().unwrap()).unwrap());
    let status = target.process.status().unwrap();
    assert_eq!((status.own_pid, status.uid), (1, 65534));
    target.run(&format!("forbid {}", libc::SYS_ptrace));
    let mut shim = Shim::load(Arc::clone(&target.process), &|path| panic!("{path} cannot be executed")).unwrap();
    shim.arm(EXACT).unwrap();
    assert_eq!(target.count(&shim, "each"), EACH);
    assert_refused(&target, "another memsampler");
}

#[test]
fn not_against_a_seccomp_filter() {
    need!(root);
    for number in [libc::SYS_memfd_create, libc::SYS_mmap, libc::SYS_close] {
        let target = Target::new();
        target.run(&format!("forbid {number}"));
        assert_refused(&target, "seccomp filter forbids");
        target.run("each");
    }
}

#[test]
fn not_into_a_static_program() {
    need!(root);
    for flags in ["-static", "-static-pie"] {
        assert_refused(&Target::built_with("cc", flags), "not dynamically linked");
    }
}

#[test]
fn not_into_a_stopped_process_but_out_of_one() {
    need!(root);
    let target = Target::new();
    let shim = target.armed(EXACT);
    target.process.signal(Signal::STOP).unwrap();
    wait_until(|| target.process.status().unwrap().stopped);
    drop(shim);
    wait_until(|| target.process.status().unwrap().stopped);
    assert_refused(&target, "is stopped");
    target.process.signal(Signal::CONT).unwrap();
    target.run("each");
}

#[test]
fn an_exec_ends_the_shim_and_a_new_one_can_follow() {
    need!(root);
    let target = Target::new();
    let mut shim = target.armed(EXACT);
    target.run("exec_self");
    assert!(shim.refresh(0).is_err() && target.copies().is_empty());
    drop(shim);
    assert_eq!(target.count(&target.armed(EXACT), "each"), EACH);
}

/// The first memsampler is this same test in another process.
#[test]
fn after_another_memsampler_has_died_but_not_before() {
    const VARIABLE: &str = "SHIM_TEST_TARGET";
    need!(root);
    if let Ok(pid) = std::env::var(VARIABLE) {
        let process = Arc::new(Process::open(pid.parse().unwrap()).unwrap());
        let mut shim = Shim::load(Arc::clone(&process), &|_| RuntimeLoad::NoRuntime).unwrap();
        shim.arm(ADAPTIVE).unwrap();
        eprintln!("armed");
        return wait_until(|| process.has_exited());
    }
    let target = Target::new();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--nocapture", "after_another_memsampler"]).env(VARIABLE, target.process.pid().to_string());
    let mut first = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(first.stderr.take().unwrap()).lines().next().unwrap().unwrap(), "armed");
    assert_refused(&target, "another memsampler");
    first.kill().and_then(|()| first.wait()).unwrap();
    target.run("churn 100000 100");
    assert_eq!(target.count(&target.armed(EXACT), "each"), EACH);
    assert_eq!(target.copies().len(), 1);
}
