//! Keeps one target from holding up a thread that serves many.
//!
//! A call that touches a target can wait for ever: on a file system whose server is gone, or for the lock of an address
//! space whose owner waits there. Nothing can interrupt such a call. So it is made on a helper thread, which is left
//! behind if it stops making progress. Until it returns, further calls that involve the same suspect fail at once.

use std::cell::{Cell, RefCell};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::clock::{add_delegated_cpu_time, thread_cpu_time};
use crate::lock::lock;

const CHECK_PERIOD: Duration = Duration::from_millis(100);
/// A helper is given up after sleeping through this many checks without waking once.
const MAX_CHECKS_UNWOKEN: u32 = 10;
/// A server may also answer ever so slowly. Time on a processor, or in its queue, never counts.
const MAX_CHECKS_ASLEEP: u32 = 50;
/// Each stuck call keeps a thread. With this many, no further call is risked.
const MAX_STUCK: usize = 1024;

static IS_ENABLED: AtomicBool = AtomicBool::new(false);
static STUCK: Mutex<Vec<(Suspect, JoinHandle<()>)>> = Mutex::new(Vec::new());

thread_local! {
    static IS_SHARED: Cell<bool> = const { Cell::new(false) };
    static HELPER: RefCell<Option<Helper>> = const { RefCell::new(None) };
}

/// What is to blame if a call does not return.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Suspect {
    /// The process with this pid, or one of its file systems.
    Process(u32),
    /// The file system on this device, numbered as in [`crate::FileId`].
    Device(u32),
    /// The disk that has memsampler's own settings or output.
    OwnDisk,
}

impl std::fmt::Display for Suspect {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Process(pid) => write!(formatter, "process {pid} or its file system"),
            Self::Device(device) => {
                write!(formatter, "the file system on device {}:{}", device >> 20, device & 0xf_ffff)
            }
            Self::OwnDisk => write!(formatter, "the disk"),
        }
    }
}

/// Turns isolation on for good. Without it all calls are made directly, since a lone target holds up only itself.
pub fn enable() {
    IS_ENABLED.store(true, Ordering::Relaxed);
}

/// While this lives, its thread serves many targets, and [`crate::Process`] isolates the calls that may block.
#[must_use]
pub struct SharedThread {
    was_shared: bool,
}

impl SharedThread {
    /// Marks the calling thread.
    pub fn enter() -> Self {
        Self { was_shared: IS_SHARED.replace(true) }
    }
}

impl Drop for SharedThread {
    fn drop(&mut self) {
        IS_SHARED.set(self.was_shared);
    }
}

pub(crate) fn is_on_shared_thread() -> bool {
    IS_SHARED.get() && IS_ENABLED.load(Ordering::Relaxed)
}

/// The suspects of the calls that were given up, and have not returned since.
pub fn stuck() -> Vec<Suspect> {
    stuck_calls().iter().map(|(suspect, _)| *suspect).collect()
}

fn stuck_calls() -> MutexGuard<'static, Vec<(Suspect, JoinHandle<()>)>> {
    let mut calls = lock(&STUCK);
    calls.retain(|(_, thread)| !thread.is_finished());
    calls
}

/// Gives what `work` returns, or fails with [`io::ErrorKind::TimedOut`] if that is stuck.
pub fn unless_stuck<T: Send + 'static>(suspect: Suspect, work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    if IS_ENABLED.load(Ordering::Relaxed) { on_helper(suspect, work) } else { Ok(work()) }
}

fn on_helper<T: Send + 'static>(suspect: Suspect, work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    let no_answer = || io::Error::new(io::ErrorKind::TimedOut, format!("{suspect} does not answer"));
    let stuck = stuck();
    if stuck.len() >= MAX_STUCK || stuck.contains(&suspect) {
        return Err(no_answer());
    }
    let helper = HELPER.take().map_or_else(Helper::start, Ok)?;
    let (sender, results) = mpsc::channel();
    let job = move || {
        let before = thread_cpu_time();
        let result = catch_unwind(AssertUnwindSafe(work));
        let _ = sender.send((result, thread_cpu_time() - before));
    };
    let _ = helper.jobs.send(Box::new(job));
    let Some((result, cost)) = helper.wait_for(&results) else {
        stuck_calls().push((suspect, helper.thread));
        return Err(no_answer());
    };
    HELPER.set(Some(helper));
    add_delegated_cpu_time(cost);
    Ok(result.unwrap_or_else(|panic| resume_unwind(panic)))
}

type Job = Box<dyn FnOnce() + Send>;

/// A thread that does another's risky calls. It ends once this is dropped and its call has returned.
struct Helper {
    jobs: Sender<Job>,
    thread: JoinHandle<()>,
    tid: Arc<OnceLock<i32>>,
}

impl Helper {
    fn start() -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let tid = Arc::new(OnceLock::new());
        let its_tid = tid.clone();
        // Profiles of memsampler count its work under the thread that asked for it.
        let name = std::thread::current().name().unwrap_or("helper").to_owned();
        let thread = std::thread::Builder::new().name(name).spawn(move || {
            its_tid.get_or_init(|| rustix::thread::gettid().as_raw_nonzero().get());
            queue.into_iter().for_each(|job| job());
        })?;
        Ok(Self { jobs, thread, tid })
    }

    /// `None` if the helper is stuck.
    fn wait_for<T>(&self, results: &Receiver<T>) -> Option<T> {
        let mut checks_asleep = 0;
        let mut checks_unwoken = 0;
        let mut last_sleeps = None;
        while checks_asleep < MAX_CHECKS_ASLEEP && checks_unwoken < MAX_CHECKS_UNWOKEN {
            match results.recv_timeout(CHECK_PERIOD) {
                Err(RecvTimeoutError::Timeout) => {}
                outcome => return outcome.ok(),
            }
            let sleeps = self.sleeps_if_asleep();
            checks_asleep += u32::from(sleeps.is_some());
            checks_unwoken = if sleeps.is_some() && sleeps == last_sleeps { checks_unwoken + 1 } else { 0 };
            last_sleeps = sleeps;
        }
        results.try_recv().ok()
    }

    /// How often the helper has gone to sleep, unless it is running or ready to.
    fn sleeps_if_asleep(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/self/task/{}/status", self.tid.get()?)).unwrap_or_default();
        let sleeps = crate::keyed::keyed_number(&status, "voluntary_ctxt_switches").unwrap_or(0);
        (!status.contains("\nState:\tR")).then_some(sleeps)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_stuck_call_bars_only_its_suspect_and_only_until_it_returns() {
        let (release, wait) = mpsc::channel::<()>();
        let suspect = Suspect::Device(7);
        let outcome = on_helper(suspect, move || wait.recv().is_ok());
        assert_eq!(outcome.unwrap_err().to_string(), "the file system on device 0:7 does not answer");
        assert!(on_helper(suspect, || ()).is_err());
        assert_eq!(on_helper(Suspect::Device(8), || 5).unwrap(), 5);
        drop(release);
        while stuck().contains(&suspect) {
            std::thread::sleep(Duration::from_millis(5));
        }
        assert!(on_helper(suspect, || ()).is_ok());
    }

    #[test]
    fn a_busy_call_is_waited_for_and_its_time_is_the_callers() {
        let before = thread_cpu_time();
        let spin = || {
            let start = Instant::now();
            while start.elapsed() < CHECK_PERIOD * (MAX_CHECKS_UNWOKEN + 3) {
                std::thread::yield_now();
            }
            thread_cpu_time()
        };
        let spent = on_helper(Suspect::Device(9), spin).unwrap();
        assert!(thread_cpu_time() - before >= spent / 2);
    }
}
