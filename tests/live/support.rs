//! What the live tests share.

// The paths are spelled out because the benchmarks include this file from elsewhere.
#[path = "support/cgroup.rs"]
mod cgroup;
#[path = "support/nettrace.rs"]
mod nettrace;
#[path = "support/sampler.rs"]
mod sampler;
#[path = "support/target.rs"]
mod target;
#[path = "support/turns.rs"]
mod turns;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use memsampler_process::Process;
use rustix::process::Signal;

pub use cgroup::TestCgroup;
pub use nettrace::{GC_COLLECT, GC_VERBOSE, nettrace};
pub use sampler::{EXACT, Folded, MEMSAMPLER, Run, Sampler, memsampler, report};
pub use target::{Target, compile, dotnet_command, samples, workloads};
use turns::Turn;

pub const MIB: i64 = 1 << 20;
pub const RUNTIMES: [u32; 2] = [8, 10];
/// Go's own, which `scripts/build-go-tools` builds.
pub const PPROF: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/pprof");

/// Only a hang takes this long. Everything is slower under emulation.
pub fn patience() -> Duration {
    Duration::from_secs(if std::env::var_os("MEMSAMPLER_TEST_VM").is_some() { 360 } else { 90 })
}

/// Says that a test is skipped, which under CI is a failure.
pub fn skip<T>(reason: &str) -> Option<T> {
    assert!(std::env::var_os("CI").is_none(), "CI skips nothing, but {reason}");
    println!("SKIPPED: {reason}");
    None
}

fn as_root<T>(guard: impl FnOnce() -> T) -> Option<T> {
    if rustix::process::geteuid().is_root() { Some(guard()) } else { skip("it needs root; run scripts/test") }
}

/// Root, and the machine to itself, for a test that keeps the processors busy.
pub fn alone() -> Option<Turn> {
    as_root(Turn::alone)
}

/// Root, for a test that mostly waits.
pub fn shared() -> Option<Turn> {
    as_root(Turn::shared)
}

/// The runtimes for which the samples are built.
pub fn runtimes() -> impl Iterator<Item = u32> {
    let is_built = |version: &u32| samples(*version).join("built").exists();
    RUNTIMES.into_iter().filter(move |version| {
        is_built(version) || skip::<()>(&format!("no .NET {version}; run scripts/test")).is_some()
    })
}

/// What `scripts/install-runtimes` has installed under this name.
pub fn installed(name: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/runtimes").join(name);
    if path.exists() { Some(path) } else { skip(&format!("no {name}; run scripts/test")) }
}

/// Runs a test that mostly waits on all runtimes at once.
pub fn on_each_runtime(test: impl Fn(u32) + Sync) {
    let Some(_machine) = shared() else { return };
    let test = &test;
    std::thread::scope(|scope| {
        for version in runtimes() {
            std::thread::Builder::new()
                .name(format!(".NET {version}"))
                .spawn_scoped(scope, move || test(version))
                .unwrap();
        }
    });
}

pub fn explain(target: &Target) -> serde_json::Value {
    let output = memsampler(&["explain", "--pid", &target.pid(), "--format", "json"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Each session has a thread, beside the one that serves the socket.
pub fn eventpipe_sessions(target: &Target) -> usize {
    let threads = target.process.threads().unwrap().into_iter();
    threads.filter(|&thread| target.process.is_thread_named(thread, ".NET EventPipe")).count() - 1
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < patience(), "still waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Sends SIGSTOP, and waits until each thread has stopped.
#[track_caller]
pub fn freeze(process: &Process) {
    process.signal(Signal::STOP).unwrap();
    let is_stopped = |tid| process.read_proc(&format!("task/{tid}/stat")).is_ok_and(|stat| stat.contains(") T "));
    wait_until("the process has stopped", || process.threads().unwrap().into_iter().all(is_stopped));
}

#[track_caller]
pub fn assert_near(found: i64, expected: i64, percent: i64, what: &str) {
    assert!(
        (found - expected).abs() * 100 <= expected.abs() * percent,
        "{what}: {found} is not within {percent}% of {expected}"
    );
}
