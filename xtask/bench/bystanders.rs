//! What the hooks cost a process that nobody follows, and what the cheaper hooks can see.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Stdio};

use memsampler_process::Process;
use rustix::process::Signal;

use crate::measure::{interleave, ratios, spread};
use crate::support::*;

/// A script that is running.
pub struct Bpftrace(Child, BufReader<ChildStdout>);

impl Bpftrace {
    pub fn start(script: &str) -> Self {
        let script = format!("{script} interval:ms:50 /!@up/ {{ @up = 1; printf(\"running\\n\"); }}");
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", "mount -t debugfs none /sys/kernel/debug; mount -t tracefs none /sys/kernel/tracing; exec bpftrace -B line \"$@\"", "sh"]);
        let mut child = command.args(["-e", &script]).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        assert!(output.by_ref().lines().any(|line| line.unwrap() == "running"), "bpftrace did not start");
        Self(child, output)
    }

    /// Ends it, and returns the maps that it prints.
    fn finish(&mut self) -> String {
        let _ = Process::open(self.0.id()).and_then(|process| process.signal(Signal::INT));
        let mut maps = String::new();
        let _ = (self.1.read_to_string(&mut maps), self.0.wait());
        maps
    }
}

impl Drop for Bpftrace {
    fn drop(&mut self) {
        self.finish();
    }
}

/// perf, asking for one process's mmap records and nothing else.
struct MmapRecords(Child, tempfile::TempDir);

impl MmapRecords {
    fn start(pid: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("perf");
        command.args(["record", "--quiet", "--no-buildid", "--synth=no", "--data", "--event", "dummy", "--pid", pid]);
        let child = command.current_dir(&folder).spawn().unwrap();
        wait_until("perf records", || folder.path().join("perf.data").metadata().is_ok_and(|file| file.len() > 0));
        std::thread::sleep(std::time::Duration::from_millis(500));
        Self(child, folder)
    }

    /// Ends it, and counts the records.
    fn finish(&mut self) -> usize {
        let _ = (Process::open(self.0.id()).and_then(|process| process.signal(Signal::INT)), self.0.wait());
        let listing =
            Command::new("perf").args(["script", "--show-mmap-events"]).current_dir(&self.1).output().unwrap();
        String::from_utf8_lossy(&listing.stdout).matches("PERF_RECORD_MMAP").count()
    }
}

pub fn run() {
    let followed = Target::native(&["peak"]);
    let mut bystander = Target::native(&["bystander"]);
    let on_lock = |pid: String| {
        format!("tracepoint:mmap_lock:mmap_lock_start_locking /pid == {pid} && args->write/ {{ @locks = count(); }}")
    };
    let hooks = [
        "none",
        "`mmap_lock` and `sys_exit`",
        "`sys_enter` and `sys_exit`",
        "`mmap_lock` alone, by bpftrace",
        "perf's mmap records",
    ];
    let results = interleave(11, &hooks, |&hook| {
        let mut command = Command::new(MEMSAMPLER);
        command.env("MEMSAMPLER_DISABLE", if hook == hooks[2] { "lock-hook" } else { "" });
        let _sampler = hooks[1..3]
            .contains(&hook)
            .then(|| Sampler::start(command.args(["--pid", &followed.pid(), "--malloc", "off"])));
        let _bpftrace = (hook == hooks[3]).then(|| Bpftrace::start(&on_lock(followed.pid())));
        let records = (hook == hooks[4]).then(|| MmapRecords::start(&followed.pid()));
        std::thread::sleep(std::time::Duration::from_millis(300));
        let answer = bystander.request();
        records.map(|mut records| records.finish());
        answer
    });
    println!("| hooks | getppid, ns | ratio | mmap and munmap, ns | ratio |\n|---|---|---|---|---|");
    for (hook, answers) in hooks.iter().zip(&results) {
        let cells = [0, 1].map(|which| {
            let time = |answer: &Vec<i64>| answer[which] as f64 / 1000.0;
            format!("{} | {}", spread(answers.iter().map(time), 0), spread(ratios(answers, &results[0], time), 2))
        });
        println!("| {hook} | {} |", cells.join(" | "));
    }

    // Whether the lock alone could tell which calls were made, and which of them succeeded.
    let mut target = Target::native(&["every"]);
    let pid = target.pid();
    let script = format!(
        "tracepoint:raw_syscalls:sys_enter /pid == {pid}/ {{ @locked = 0; }}
         tracepoint:mmap_lock:mmap_lock_start_locking /pid == {pid} && args->write/ {{ @locked = 1; }}
         tracepoint:raw_syscalls:sys_exit /pid == {pid} && args->id > 8 && args->id < 68/ {{ @seen[args->id, args->ret < 0, @locked] = count(); }}"
    );
    let mut bpftrace = Bpftrace::start(&script);
    target.request();
    let seen = bpftrace.finish();
    println!("\n| call | `mmap_lock` fires when it succeeds | when it fails |\n|---|---|---|");
    for (name, number) in [("mmap", 9), ("mprotect", 10), ("munmap", 11), ("mremap", 25), ("madvise", 28)] {
        let fires = |failed: u8| if seen.contains(&format!("@seen[{number}, {failed}, 1]")) { "yes" } else { "no" };
        println!("| {name} | {} | {} |", fires(0), fires(1));
    }
    let mut records = MmapRecords::start(&pid);
    target.request();
    println!("\nperf has {} records for a successful mmap, munmap, mprotect, madvise and mremap.", records.finish());
}
