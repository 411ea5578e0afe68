//! The thread that takes a census now and then.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender, SyncSender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use memsampler_capture::Notice;
use memsampler_census::{Census, Reading};
use memsampler_process::{Process, thread_cpu_time};

use crate::inbox::Message;
use crate::member::MemberId;

const MIN_PAUSE: Duration = Duration::from_millis(100);

/// An exec or an exit spoils one census. So many in a row have another cause.
const FAILURES_TO_TELL: u32 = 3;

/// The censuses of one process after the first, whose failure would otherwise leave an old ledger without a word.
pub(crate) struct Series {
    census: Census,
    process: Arc<Process>,
    notify: Box<dyn Fn(Notice) + Send>,
    failures: u32,
}

impl Series {
    pub(crate) fn new(census: Census, process: Arc<Process>, notify: impl Fn(Notice) + Send + 'static) -> Self {
        Self { census, process, notify: Box::new(notify), failures: 0 }
    }

    pub(crate) fn take(&mut self) -> Option<Reading> {
        // One thread serves all of a fleet's processes.
        let reading = catch_unwind(AssertUnwindSafe(|| self.census.take()))
            .unwrap_or_else(|_| Err(std::io::Error::other("memsampler failed; please report this")));
        self.failures = if reading.is_ok() { 0 } else { self.failures.saturating_add(1) };
        if let (Err(error), FAILURES_TO_TELL) = (&reading, self.failures)
            && !self.process.is_ending()
        {
            let outcome = "so the ledger may be old, and resident memory is estimated from page faults";
            (self.notify)(Notice::Warning(format!("the process could no longer be measured ({error}), {outcome}")));
        }
        reading.ok()
    }
}

pub(crate) struct Surveyor {
    stop: Sender<()>,
    thread: JoinHandle<Option<Reading>>,
}

/// A trend needs several readings, so a young recording spends up to 4% of a core on them, and an old one 0.25%.
pub(crate) fn pause(cost: Duration, elapsed: Duration) -> Duration {
    let for_a_trend = (elapsed / 6).max(Duration::from_secs(2).min(cost * 100));
    for_a_trend.clamp(cost * 25, cost * 400).max(MIN_PAUSE)
}

impl Surveyor {
    pub(crate) fn start(mut census: Series, first: &Reading, output: SyncSender<Message>) -> std::io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let mut cost = Duration::from_nanos(first.finished - first.survey.started).min(MIN_PAUSE / 5);
        let thread = std::thread::Builder::new().name("census".into()).spawn(move || {
            let start = Instant::now();
            loop {
                match stopped.recv_timeout(pause(cost, start.elapsed())) {
                    Ok(()) => return census.take(),
                    Err(RecvTimeoutError::Disconnected) => return None,
                    Err(RecvTimeoutError::Timeout) => {}
                }
                let before = thread_cpu_time();
                let reading = census.take();
                cost = Duration::from_nanos(thread_cpu_time() - before);
                if let Some(reading) = reading {
                    output.send(Message::Reading(MemberId::default(), Box::new(reading))).ok()?;
                }
            }
        })?;
        Ok(Self { stop, thread })
    }

    /// Takes a last census, unless the process has gone.
    pub(crate) fn finish(self) -> Option<Reading> {
        self.stop.send(()).ok()?;
        self.thread.join().ok()?
    }
}
