//! Looks at a target's heaps on a thread of their own: once, or from the start to the end of a recording.

mod schedule;
mod series;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use memsampler_capture::ThreadReader;
use memsampler_contents::{Look, Progress, Request, look_at_process};
use memsampler_facts::contents::Sample;
use memsampler_process::{Process, lock};

use crate::own_heap;
use crate::side_job::SideJob;
use crate::sink::Sink;
use schedule::Schedule;
pub(crate) use schedule::{LookPolicy, Signs};

/// Two looks that are closer than this show no growth, so a shorter recording has none.
pub const SHORTEST_WITH_LOOKS: Duration = Duration::from_secs(4);
/// A recording's user did not ask for a look as such, so its cost is bounded more tightly than `explain`'s.
const RECORDING_LIMITS: Limits =
    Limits { time: Some(Duration::from_secs(30)), bytes: Some(1 << 30), smallest_loss: 0, finds_counters: false };
/// A look before the last only gives a point of a trend, and what to watch until the next.
const INTERIM_LIMITS: Limits = Limits { smallest_loss: 96 << 10, finds_counters: true, ..RECORDING_LIMITS };
/// The agent must fit in a small container.
const AGENT_LIMITS: Limits = Limits { bytes: Some(128 << 20), ..INTERIM_LIMITS };
const TICK: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Default)]
struct Limits {
    time: Option<Duration>,
    bytes: Option<u64>,
    smallest_loss: u64,
    finds_counters: bool,
}

fn start_look(process: &Arc<Process>, samples: Vec<Sample>, limits: Limits) -> SideJob<Look> {
    let process = process.clone();
    SideJob::start("look", move |progress| {
        let deadline = limits.time.map(|time| Instant::now() + time);
        let request = Request { samples: &samples, max_bytes: limits.bytes, deadline, ..Request::default() };
        let request = Request { smallest_loss: limits.smallest_loss, finds_counters: limits.finds_counters, ..request };
        let read_registers = || registers(&process).unwrap_or_default();
        let request = Request { progress: Some(progress), read_registers: Some(&read_registers), ..request };
        own_heap::released_after(|| look_at_process(&process, &request))
    })
}

/// `None` on a kernel without BPF task iterators.
fn registers(process: &Process) -> Option<Vec<(u32, Vec<u64>)>> {
    // Loading its program takes longer than a small look.
    static READER: Mutex<Option<ThreadReader>> = Mutex::new(None);
    let mut reader = lock(&READER);
    *reader = reader.take().or_else(|| ThreadReader::load().ok());
    reader.as_mut()?.pointers(process)
}

/// Looks now, and tells `sink` how far it is. An interruption gives what there is.
pub(super) fn look_now(
    process: &Arc<Process>,
    is_interrupted: impl Fn() -> bool,
    sink: &mut impl Sink,
) -> io::Result<Look> {
    let looking = start_look(process, Vec::new(), Limits::default());
    follow_look(&looking.progress, || looking.is_finished(), is_interrupted, sink);
    looking.finish().0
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
    policy: LookPolicy,
    /// It is `None` once the recording has ended.
    schedule: Option<Schedule>,
    /// Whether a look is due, and waits for its turn.
    is_due: bool,
    current: Option<SideJob<Look>>,
}

impl Looks {
    pub(crate) fn new(process: Arc<Process>, policy: LookPolicy) -> Self {
        Self { process, policy, schedule: Some(Schedule::new(policy)), is_due: false, current: None }
    }

    /// Starts each look when it is due and `may_start`, and gives a look once it has ended and the recording is long enough.
    pub(crate) fn poll(
        &mut self,
        signs: Signs,
        may_start: bool,
        samples: impl FnOnce() -> Vec<Sample>,
    ) -> Option<io::Result<Look>> {
        let cpu_time = || self.process.cpu_time().unwrap_or_default().as_nanos() as u64;
        let mut schedule = self.schedule.as_mut().filter(|_| self.current.is_none());
        self.is_due = schedule.as_mut().is_some_and(|schedule| self.is_due || schedule.is_due(signs, cpu_time));
        if let Some(schedule) = schedule.filter(|_| self.is_due && may_start) {
            schedule.begin(signs, cpu_time());
            self.is_due = false;
            let limits = if self.policy == LookPolicy::WhenClimbing { AGENT_LIMITS } else { INTERIM_LIMITS };
            self.current = Some(start_look(&self.process, samples(), limits));
        }
        let (result, cost) =
            self.current.take_if(|looking| is_long_enough(signs.time) && looking.is_finished())?.finish();
        if let Some(schedule) = &mut self.schedule {
            schedule.end(result.as_ref().ok().map(|look| &look.contents), cost);
        }
        Some(result).filter(|result| result.is_ok() || !self.process.has_exited())
    }

    /// Calls off a look that has not ended, and starts the last if it is worth taking.
    pub(crate) fn start_last(&mut self, time: u64, samples: Vec<Sample>) {
        self.schedule = None;
        self.current = None;
        if is_long_enough(time) && !self.process.has_exited() {
            self.current = Some(start_look(&self.process, samples, RECORDING_LIMITS));
        }
    }

    /// Whether a look waits for its turn.
    pub(crate) fn is_due(&self) -> bool {
        self.is_due
    }

    /// Whether a look is reading the heaps just now.
    pub(crate) fn is_at_work(&self) -> bool {
        self.current.as_ref().is_some_and(|looking| !looking.is_finished())
    }

    /// That of the look that is under way.
    pub(crate) fn progress(&self) -> Option<&Progress> {
        self.current.as_ref().map(|looking| &*looking.progress)
    }
}

fn is_long_enough(time: u64) -> bool {
    Duration::from_nanos(time) >= SHORTEST_WITH_LOOKS
}
