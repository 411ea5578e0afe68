//! Stops threads of the target for a moment, in a way that they do not notice.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use memsampler_process::Process;
use rustix::process::{Pid, WaitId, WaitIdOptions};

use crate::ptrace::{self, Request, Stop};
use crate::restart::SyscallRestarter;
use crate::thread::Thread;

/// How long stopped threads wait for the rest. It covers a period of CPU throttling, and keeps a stall below 250 ms.
pub(crate) const STOP_TIMEOUT: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_micros(20);
const ATTEMPTS: usize = 4;
const PAUSE: Duration = Duration::from_millis(20);

/// A thread that the calling thread traces.
pub(crate) struct Tracee<'process> {
    pub thread: Thread<'process>,
    /// If this is false, it is a command that the caller holds by ptrace and will detach from itself.
    pub is_seized: bool,
    restarter: SyscallRestarter,
}

impl<'process> Tracee<'process> {
    pub fn held(process: &'process Process) -> Result<Self> {
        ptrace::send(Request::SetOptions, process.pid(), libc::PTRACE_O_TRACESYSGOOD)
            .context("this thread does not hold the command")?;
        let thread = Thread { process, id: process.pid() };
        Ok(Self { thread, is_seized: false, restarter: SyscallRestarter::default() })
    }

    /// Asks the thread to stop. `None` if it has ended.
    pub fn seize(process: &'process Process, id: u32) -> Result<Option<Self>> {
        let thread = Thread { process, id };
        match ptrace::send(Request::Seize, id, libc::PTRACE_O_TRACESYSGOOD) {
            Err(_) if thread.has_ended() => return Ok(None),
            Err(error) => bail!("cannot trace the process ({error}); detach any debugger, or use --malloc auto"),
            // The id may have been reused by another process. That one is released untouched when the tracing thread
            // ends.
            Ok(()) if thread.status("State").is_none() => return Ok(None),
            Ok(()) => {}
        }
        let tracee = Self { thread, is_seized: true, restarter: SyscallRestarter::default() };
        // This fails only if the thread has ended, which the wait will show.
        let _ = tracee.interrupt();
        Ok(Some(tracee))
    }

    /// Asks it to stop. If it is stopped now, it stops again on its next way out of the kernel.
    pub fn interrupt(&self) -> std::io::Result<()> {
        self.restarter.before_stop(&self.thread);
        ptrace::send(Request::Interrupt, self.thread.id, 0)
    }

    /// Waits for the thread to stop. Returns `None` if it has ended.
    pub fn wait(&self, deadline: Instant) -> Result<Option<Stop>> {
        loop {
            // The time is checked before the poll, so that a delay of memsampler's own is not held against the thread.
            let is_late = Instant::now() > deadline;
            if let Some(stop) = self.poll() {
                return Ok(Some(stop));
            }
            if self.thread.has_ended() {
                return Ok(None);
            }
            ensure!(!is_late, "thread {} is stuck in the kernel; try again, or use --malloc auto", self.thread.id);
            std::thread::sleep(POLL);
        }
    }

    /// Lets it run, delivering `signal` unless that is 0, and waits for its next stop.
    pub fn resume(&self, request: Request, signal: i32, timeout: Duration) -> Result<Stop> {
        ptrace::send(request, self.thread.id, signal).context("the process has ended")?;
        self.wait(Instant::now() + timeout)?.context("the process has ended")
    }

    fn poll(&self) -> Option<Stop> {
        let stop = ptrace::stop(self.thread.id)?;
        self.restarter.after_stop(&self.thread, stop);
        Some(stop)
    }
}

impl Drop for Tracee<'_> {
    /// A thread that has not stopped cannot be detached. The end of the tracing thread frees it.
    fn drop(&mut self) {
        if let Some(stop) = self.is_seized.then(|| self.poll()).flatten() {
            let _ =
                ptrace::send(Request::Detach, self.thread.id, if let Stop::Signal(signal) = stop { signal } else { 0 });
        }
    }
}

/// Refuses what is known to fail, before anything is done to the process.
pub(crate) fn check_traceable(process: &Process) -> Result<()> {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    ensure!(scope.trim() != "3", "this host forbids ptrace (kernel.yama.ptrace_scope is 3); use --malloc auto");
    let mut tracers = process.threads()?.into_iter().filter_map(|id| Thread { process, id }.status("TracerPid"));
    if let Some(tracer) = tracers.find(|tracer| tracer != "0") {
        bail!("process {tracer} is tracing this one; detach it, or use --malloc auto");
    }
    ensure!(!process.status()?.stopped, "the process is stopped; continue it with `kill -CONT`");
    Ok(())
}

/// Runs `work` on a thread of its own, whose end frees whatever it still traces.
pub(crate) fn tracing<T: Send>(process: &Process, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let (running, has_finished) = mpsc::channel::<()>();
        let tracer = std::thread::Builder::new().name("tracer".into()).spawn_scoped(scope, move || {
            let _running = running;
            work()
        })?;
        while has_finished.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
            reap_threads(process);
        }
        tracer.join().map_err(|_| anyhow!("the tracing thread panicked"))?
    })
}

/// An exec waits until the tracer has reaped the other threads, while holding a lock that the next seize waits for.
fn reap_threads(process: &Process) {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
    let others = process.threads().unwrap_or_default().into_iter().filter(|&thread| thread != process.pid());
    for thread in others.filter_map(|thread| Pid::from_raw(thread as i32)) {
        let seen = rustix::process::waitid(WaitId::Pid(thread), options | WaitIdOptions::NOWAIT);
        if seen.is_ok_and(|status| status.is_some_and(|status| status.exited() || status.killed() || status.dumped())) {
            let _ = rustix::process::waitid(WaitId::Pid(thread), options);
        }
    }
}

/// Runs `work` once, while every thread of the process is stopped.
pub(crate) fn while_stopped(process: &Process, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
    let attempt = || tracing(process, || stop_all(process).map(|_stopped| work()));
    for _ in 1..ATTEMPTS {
        match attempt() {
            Ok(outcome) => return outcome,
            Err(_) => std::thread::sleep(PAUSE),
        }
    }
    attempt()?
}

fn stop_all(process: &Process) -> Result<Vec<Tracee<'_>>> {
    let mut deadline = Instant::now() + STOP_TIMEOUT;
    let mut stopped: Vec<Tracee> = Vec::new();
    let mut is_first_round = true;
    let main_thread = Thread { process, id: process.pid() };
    // A thread can start another until it stops, and a listing can skip threads while others end. So the work is done
    // only when the kernel's own count agrees. That includes a main thread that has ended.
    while process.status()?.threads as usize != stopped.len() + usize::from(main_thread.has_ended()) {
        ensure!(is_first_round || Instant::now() < deadline, "the threads of the process do not all stop; try again");
        stopped.sort_unstable_by_key(|tracee| tracee.thread.id);
        let mut asked = Vec::new();
        for thread in process.threads()? {
            if stopped.binary_search_by_key(&thread, |tracee| tracee.thread.id).is_err() {
                asked.extend(Tracee::seize(process, thread)?);
            }
        }
        if std::mem::take(&mut is_first_round) {
            deadline = Instant::now() + STOP_TIMEOUT;
        }
        for tracee in asked {
            if tracee.wait(deadline)?.is_some() {
                stopped.push(tracee);
            } else {
                reap_threads(process);
            }
        }
    }
    Ok(stopped)
}
