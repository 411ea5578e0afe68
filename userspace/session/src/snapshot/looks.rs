//! Looks at a target's heaps on a thread of their own: once, or from the start to the end of a recording.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use memsampler_capture::ThreadReader;
use memsampler_contents::{Look, Progress, Request, Sample, look_at_process};
use memsampler_facts::SECOND;
use memsampler_process::{Process, thread_cpu_time};

use crate::sink::Sink;

/// Two looks that are closer than this show no growth, so a shorter recording has none.
pub const SHORTEST_WITH_LOOKS: Duration = Duration::from_secs(4);
/// A command that has only just started holds nothing yet.
const COMMAND_DELAY: u64 = 3 * SECOND;
/// A recording's user did not ask for a look as such, so its cost is bounded more tightly than `explain`'s.
const RECORDING_LIMITS: Limits = Limits { time: Some(Duration::from_secs(30)), bytes: Some(1 << 30) };
/// Looks in between show whether growth goes on. They are at least this far apart, and grow rarer as a recording ages.
const SHORTEST_PAUSE: u64 = 5 * SECOND;
/// The pause after a look is at least this many times its CPU time.
const PAUSE_PER_COST: u64 = 20;
const TICK: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Default)]
struct Limits {
    time: Option<Duration>,
    bytes: Option<u64>,
}

/// A look that is under way. Dropping it calls the look off.
struct Looking {
    thread: Option<JoinHandle<io::Result<Look>>>,
    progress: Arc<Progress>,
    /// The CPU time that it took, once it has ended.
    cost: Arc<AtomicU64>,
}

impl Looking {
    fn start(process: &Arc<Process>, samples: Vec<Sample>, limits: Limits) -> Self {
        let progress = Arc::new(Progress::default());
        let shared = progress.clone();
        let cost = Arc::new(AtomicU64::new(0));
        let shared_cost = cost.clone();
        let process = process.clone();
        let work = move || {
            let deadline = limits.time.map(|time| Instant::now() + time);
            let request = Request { samples: &samples, max_bytes: limits.bytes, deadline, ..Request::default() };
            let read_registers = || registers(&process).unwrap_or_default();
            let request = Request { progress: Some(&shared), read_registers: Some(&read_registers), ..request };
            let look = look_at_process(&process, &request);
            shared_cost.store(thread_cpu_time(), Ordering::Relaxed);
            look
        };
        Self { thread: std::thread::Builder::new().name("look".into()).spawn(work).ok(), progress, cost }
    }

    fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn result(mut self) -> io::Result<Look> {
        let thread = self.thread.take().ok_or_else(|| io::Error::other("cannot start a thread; raise `ulimit -u`"))?;
        thread.join().map_err(|_| io::Error::other("memsampler failed; please report this"))?
    }
}

/// `None` on a kernel without BPF task iterators.
fn registers(process: &Process) -> Option<Vec<(u32, Vec<u64>)>> {
    ThreadReader::load().ok()?.pointers(process)
}

impl Drop for Looking {
    fn drop(&mut self) {
        self.progress.stop();
    }
}

/// Looks now, and tells `sink` how far it is. An interruption gives what there is.
pub(super) fn look_now(
    process: &Arc<Process>,
    is_interrupted: impl Fn() -> bool,
    sink: &mut impl Sink,
) -> io::Result<Look> {
    let looking = Looking::start(process, Vec::new(), Limits::default());
    follow_look(&looking.progress, || looking.is_finished(), is_interrupted, sink);
    looking.result()
}

/// Waits for a look on another thread, tells `sink` how far it is, and passes an interruption on.
pub(super) fn follow_look(
    progress: &Progress,
    is_finished: impl Fn() -> bool,
    is_interrupted: impl Fn() -> bool,
    sink: &mut impl Sink,
) {
    while !is_finished() {
        if is_interrupted() {
            progress.stop();
        }
        sink.looking(Some(progress.fraction()));
        std::thread::sleep(TICK);
    }
    sink.looking(None);
}

/// The looks of one recording. Times count from its start.
pub(crate) struct Looks {
    process: Arc<Process>,
    /// When the next look is due, while none is under way.
    next_at: Option<u64>,
    /// When the latest look began, unless that is the last.
    began: Option<u64>,
    current: Option<Looking>,
}

impl Looks {
    pub(crate) fn new(process: Arc<Process>, is_launched: bool) -> Self {
        Self { process, next_at: Some(if is_launched { COMMAND_DELAY } else { 0 }), began: None, current: None }
    }

    /// Starts each look when it is due, and gives a look once it has ended and the recording is long enough.
    pub(crate) fn poll(&mut self, time: u64, samples: impl FnOnce() -> Vec<Sample>) -> Option<io::Result<Look>> {
        if self.next_at.take_if(|due| *due <= time).is_some() {
            self.began = Some(time);
            self.current = Some(Looking::start(&self.process, samples(), RECORDING_LIMITS));
        }
        let ended = self.current.take_if(|looking| is_long_enough(time) && looking.is_finished())?;
        let cost = ended.cost.load(Ordering::Relaxed);
        self.next_at = self.began.map(|began| began + SHORTEST_PAUSE.max(began / 3).max(cost * PAUSE_PER_COST));
        Some(ended.result()).filter(|result| result.is_ok() || !self.process.has_exited())
    }

    /// Calls off a look that has not ended, and starts the last if it is worth taking.
    pub(crate) fn start_last(&mut self, time: u64, samples: Vec<Sample>) {
        self.next_at = None;
        self.began = None;
        self.current = None;
        if is_long_enough(time) && !self.process.has_exited() {
            self.current = Some(Looking::start(&self.process, samples, RECORDING_LIMITS));
        }
    }

    /// That of the look that is under way.
    pub(crate) fn progress(&self) -> Option<&Progress> {
        self.current.as_ref().map(|looking| &*looking.progress)
    }
}

fn is_long_enough(time: u64) -> bool {
    Duration::from_nanos(time) >= SHORTEST_WITH_LOOKS
}
