//! `memsampler doctor`. Each feature is tried, on memsampler itself, and never guessed from a version.

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use memsampler_analysis::printable;
use memsampler_capture::{Capacity, Capture, FollowOptions};
use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::Process;
use memsampler_runtimes::watcher::Watcher;
use memsampler_runtimes::{Options, control};

#[derive(Args)]
pub struct DoctorArgs {
    /// Also check this process
    #[arg(short, long, value_name = "PID")]
    pub pid: Option<String>,
}

#[derive(Default)]
struct Checks {
    has_failed: bool,
}

impl Checks {
    fn print(&self, verdict: &str, subject: &str, detail: &str) {
        let _ = writeln!(std::io::stdout(), "{verdict:<5} {subject:<15} {}", printable(detail));
    }

    /// Prints the outcome of a check that must pass for anything to work.
    fn require<T>(&mut self, subject: &str, outcome: Result<T>, describe: impl FnOnce(&T) -> String) -> Option<T> {
        match &outcome {
            Ok(found) => self.print("ok", subject, &describe(found)),
            Err(error) => self.print("FAIL", subject, &format!("{error:#}")),
        }
        self.has_failed |= outcome.is_err();
        outcome.ok()
    }

    /// Prints the outcome of a check whose failure is only a warning.
    fn optional(&self, subject: &str, outcome: Result<String>) {
        match outcome {
            Ok(detail) => self.print("ok", subject, &detail),
            Err(error) => self.print("warn", subject, &format!("{error:#}")),
        }
    }
}

pub fn run(args: &DoctorArgs) -> Result<ExitCode> {
    let process = args.pid.as_deref().map(memsampler_runtimes::detect::find_process).transpose()?;
    let mut checks = Checks::default();
    let system = rustix::system::uname();
    checks.print(
        "ok",
        "kernel",
        &format!("Linux {} on {}", system.release().to_string_lossy(), system.machine().to_string_lossy()),
    );
    let is_root = checks.require("privileges", memsampler_capture::check_privileges(), |()| "root".into());
    let has_btf = checks.require("BTF", memsampler_capture::check_btf(), |()| "the kernel describes its types".into());
    if is_root.and(has_btf).is_some() {
        check_kernel(&mut checks);
    }
    if let Some(process) = is_root.and(process) {
        check_process(&mut checks, &Arc::new(process));
    }
    Ok(if checks.has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn check_kernel(checks: &mut Checks) -> Option<()> {
    let capture = Arc::new(checks.require("eBPF", Capture::load(Capacity::Usual), |_| "the programs load".into())?);
    let options = FollowOptions { lifetimes: true, cpu: true, ..FollowOptions::default() };
    let myself = Process::open(std::process::id()).map_err(|error| anyhow!("cannot read /proc ({error}); mount it"));
    let followed = myself.and_then(|myself| capture.follow(Arc::new(myself), options, |_, _| false, drop));
    checks.require("hooks", followed, |_| {
        "system call tracepoints, and perf events for page faults and the CPU clock".into()
    });

    let both = || anyhow!("not in use, so every system call on the host meets two hooks; Linux 6.14 has it");
    checks.optional(
        "lock hook",
        capture.has_lock_hook().then(|| "only the calls that change mappings meet a hook".to_owned()).ok_or_else(both),
    );

    let costs = capture.trap_costs();
    let has_sessions = costs.as_ref().map(|costs| costs.sessions).ok();
    let describe = |costs: memsampler_capture::TrapCosts| {
        let [emulated, stepped] = [costs.emulated, costs.stepped].map(|cost| f64::from(cost) / 1000.0);
        format!("a hit costs {emulated:.1} us, or {stepped:.1} us on an instruction that must be single-stepped")
    };
    checks.optional("uprobes", costs.map(describe).map_err(|error| anyhow!("{error:#}; use --malloc off")));
    let fallback = || anyhow!("not in use, so every malloc traps twice; Linux 6.13 has them");
    checks.optional(
        "uprobe sessions",
        has_sessions?.then(|| "only a sampled malloc traps twice".to_owned()).ok_or_else(fallback),
    );
    Some(())
}

fn check_process(checks: &mut Checks, process: &Arc<Process>) -> Option<()> {
    let name = format!("{} (pid {})", process.comm().unwrap_or_default(), process.pid());
    checks.require("process", memsampler_capture::check_target(process), |()| name)?;
    let malloc = memsampler_capture::check_allocator(process).map_err(|error| anyhow!("{error:#}; use --malloc off"));
    let describe = |places| {
        Ok(format!("{}, with {places} places to probe", memsampler_capture::allocators_of(process)?.join(", ")))
    };
    checks.optional("malloc", malloc.and_then(describe));
    checks.optional("runtime", check_runtime(process));
    Some(())
}

/// Opens the cheapest stream, which shows that the others would open too.
fn check_runtime(process: &Arc<Process>) -> Result<String> {
    let mut watcher = Watcher::start(process.clone(), Options { collections: true, ..Options::default() });
    watcher.wait_until_ready(Duration::from_secs(5));
    watcher.finish();
    let mut found = "no managed runtime; a perf map or a jitdump is read if the process writes one".to_owned();
    for fact in watcher.drain() {
        match fact {
            RuntimeFact::Identified(name) => {
                found = match control::channel(&name) {
                    Some(channel) => format!("{name} answers on its {channel}"),
                    None => name,
                };
            }
            RuntimeFact::Warning(message) => return Err(anyhow!(message)),
            _ => {}
        }
    }
    Ok(found)
}
