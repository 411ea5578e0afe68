//! Threads, deep stacks, fork, exec, exit and commands.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn threads_born_later_are_followed_and_blocks_pass_between_them() {
    let Some(_machine) = alone() else { return };
    let run = Run::of_request(&mut Target::native(&["threads"]), EXACT);
    let live = run.folded_with(&["--where", "thread=worker"]);
    assert_eq!((live.through(&["on_thread", "by_malloc"]).total(), live.sum("trading")), (8 * 1001, 0));
    live.assert_whole_and_named(100);
    assert_near(run.folded("resident").sum("on_thread"), 8 * MIB, 10, "pages");
    assert_eq!(run.folded_with(&["--where", "thread=nobody"]).total(), 0);
}

#[test]
fn native_stacks_are_whole_without_frame_pointers() {
    let Some(_machine) = shared() else { return };
    let live = Run::of_request(&mut Target::native(&["deep"]), EXACT).folded("malloc-live").through(&["main", "deep"]);
    assert_eq!(live.through(&[&["deep"][..], &["descend"; 200], &["by_malloc", "malloc"]].concat()).total(), 1001);
    assert_eq!(live.through(&["with_hole", "by_calloc"]).total(), 1002);
    assert_eq!(live.through(&["on_signal", "by_strdup"]).total(), 9);
    assert_eq!(live.sum("_start"), live.total());
}

#[test]
fn a_forked_child_is_neither_counted_nor_left_with_breakpoints() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::native(&["fork"]);
    let sampler = Sampler::attach(&target, &[EXACT, &["--no-children"]].concat());
    assert_eq!(target.request()[0], 0, "the child's status");
    let run = sampler.stop();
    assert_eq!(["malloc-total", "reserved", "resident"].map(|metric| run.folded(metric).sum("in_child")), [0; 3]);
    assert_eq!(run.folded("malloc-live").sum("holds_at_peak"), 30_000);
    assert!(run.stdout.contains("1 fork not followed"), "{}", run.stdout);
}

#[test]
fn exec_ends_all_memory_and_the_new_program_is_followed() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::native(&["exec"]);
    let sampler = Sampler::attach(&target, EXACT);
    target.send("");
    target.expect("ready");
    target.request();
    let run = sampler.stop();
    assert_eq!(["malloc-live", "reserved", "resident"].map(|metric| run.folded(metric).sum("in_child")), [0; 3]);
    assert_eq!(run.folded("malloc-total").sum("in_child"), 777_777);
    assert_eq!(run.folded("malloc-live").through(&["main", "peak", "holds_after_peak"]).total(), 1_000_000);
    assert_eq!(
        run.folded("reserved").total(),
        target.process.maps().unwrap().iter().map(|mapping| mapping.size() as i64).sum::<i64>()
    );
}

#[test]
fn a_command_is_followed_from_its_first_instruction_through_wrappers() {
    let Some(_machine) = alone() else { return };
    // So many that memsampler is sure to look at the process in the middle of an exec.
    let command = [&["--"][..], &["env"; 60], &[Target::program().to_str().unwrap(), "family"]].concat();
    let mut sampler = Sampler::record(&mut Command::new(MEMSAMPLER), &[EXACT, &command].concat());
    sampler.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    let run = sampler.wait();
    assert_eq!((run.status.code(), &run.json()["process"]["comm"]), (Some(3), &"workloads".into()));
    crate::malloc::assert_family_is_exact(&run);
    // On a slow machine the execs can spoil several censuses in a row, which is rightly told of.
    let mut warnings = run.stderr.lines().filter(|line| line.contains("warning"));
    assert!(warnings.all(|line| line.contains("measured (the process has just exited or started")), "{}", run.stderr);
    // The loader has names only where its debug file is installed.
    let is_its_call = |stack: &[String]| match stack {
        [.., leaf] if stack.contains(&"_dl_start".into()) => leaf == "mmap",
        [root, .., leaf] => root.starts_with("ld-linux") && leaf.starts_with("ld-linux"),
        _ => false,
    };
    assert!(run.folded("reserved").sum_where(is_its_call) > MIB, "{:?}", run.folded("reserved"));
}

#[test]
fn faults_are_still_sampled_after_an_exec_that_changes_privileges() {
    let Some(_machine) = shared() else { return };
    let program = workloads("privileged", &[]);
    std::os::unix::fs::chown(&program, None, Some(65534)).unwrap();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o2755)).unwrap();
    let mut target =
        Target::start(Command::new("sh").args(["-c", r#"echo ready; read line; exec "$0" threads"#]).arg(program));
    let sampler = Sampler::attach(&target, &["--malloc", "off"]);
    target.send("");
    target.expect("ready");
    assert_eq!(target.process.status().unwrap().gid, 65534, "the file system ignores set-group-ID");
    target.request();
    let touched = sampler
        .stop()
        .folded("resident")
        .sum_where(|stack| stack.contains(&"on_thread".into()) && stack.last().unwrap() != "mmap");
    assert_near(touched, 8 * MIB, 10, "pages");
}

#[test]
fn a_command_that_a_signal_ends_gives_the_status_that_a_shell_would() {
    let Some(_machine) = shared() else { return };
    assert_eq!(memsampler(&["--", "sh", "-c", "kill -KILL $$"]).status.code(), Some(137));
}

#[test]
fn a_killed_target_whose_program_was_deleted_still_gets_its_report() {
    let Some(_machine) = shared() else { return };
    let program = workloads("doomed", &[]);
    let mut target = Target::start(Command::new(&program).arg("peak"));
    std::fs::remove_file(program).unwrap();
    let sampler = Sampler::record(&mut Command::new(MEMSAMPLER), &[&["--pid", &target.pid()], EXACT].concat());
    target.request();
    target.process.signal(Signal::KILL).unwrap();
    let run = sampler.wait();
    assert!(
        run.status.success() && run.stdout.contains("until it exited") && run.stdout.contains("> holds_after_peak"),
        "{}",
        run.stdout
    );
}

#[test]
fn a_name_stands_for_the_one_process_that_has_it() {
    let Some(_machine) = shared() else { return };
    let name = format!("only{}", std::process::id());
    let program = workloads(&name, &[]);
    let first = Target::start(Command::new(&program).arg("peak"));
    let found = memsampler(&["--pid", &name, "--duration", "0.1", "--format", "json"]);
    let report: serde_json::Value = serde_json::from_slice(&found.stdout).unwrap();
    assert_eq!(report["process"]["pid"], first.process.pid());
    let _second = Target::start(Command::new(&program).arg("peak"));
    std::fs::remove_file(program).unwrap();
    crate::errors::assert_fails(&memsampler(&["--pid", &name]), 1, "matches 2 processes");
}

#[test]
fn cpu_samples_have_user_and_kernel_frames() {
    let Some(_machine) = alone() else { return };
    let cpu = Run::of_request(&mut Target::native(&["spin"]), &["--cpu", "--malloc", "off"]).folded("cpu");
    // Each spins for 0.7 s of its own CPU time, at 97 samples a second.
    assert_near(cpu.through(&["main", "spin", "in_user_mode"]).total(), 68, 40, "user mode");
    let in_kernel = cpu.through(&["main", "spin", "in_kernel_mode"]);
    assert_near(in_kernel.total(), 68, 40, "kernel mode");
    let entry = if cfg!(target_arch = "aarch64") { "el0t_64_sync_handler" } else { "do_syscall_64" };
    assert!(in_kernel.sum(entry) > in_kernel.total() / 2, "{in_kernel:?}");
}

#[test]
fn a_seccomp_filter_that_knows_no_return_probe_does_not_kill_the_target() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::native(&["seccomp"]);
    let run = Run::of_request(&mut target, &["--sample-interval", "0"]);
    assert!(run.folded("malloc-live").sum("by_malloc") == 1001 || run.stderr.contains("seccomp"));
    assert_eq!(target.finish().code(), Some(3));
}

#[test]
fn nohup_keeps_a_recording_going() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::native(&["peak"]);
    let sampler = Sampler::record(Command::new("nohup").arg(MEMSAMPLER), &[&["--pid", &target.pid()], EXACT].concat());
    sampler.process.signal(Signal::HUP).unwrap();
    assert!(!sampler.process.wait_for_exit(std::time::Duration::from_secs(1)));
    target.request();
    assert_eq!(sampler.stop().folded("malloc-live").sum("by_malloc"), 1001);
}

#[test]
fn sigterm_finishes_the_recording_and_reaches_the_command() {
    let Some(_machine) = shared() else { return };
    let sampler = Sampler::record(&mut Command::new(MEMSAMPLER), &["--", "sleep", "600"]);
    sampler.process.signal(Signal::TERM).unwrap();
    let run = sampler.wait();
    assert!(run.status.code() == Some(128 + 15) && run.stdout.starts_with("sleep (pid"), "{}", run.stdout);
}
