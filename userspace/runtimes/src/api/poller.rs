//! The trait through which the watcher polls each source of facts, and what a source is given.

use std::sync::Arc;
use std::time::{Duration, Instant};

use memsampler_process::Process;

use crate::api::connections::Connections;
use crate::api::options::Options;
use crate::api::queue::{self, Queue};

/// How long a new process may take to start its runtime.
const START_UP: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// The longest pause between searches in one of many processes, and the pause of a poller that has nothing to do.
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_secs(1800);
pub(crate) const SHORT_TICK: Duration = Duration::from_millis(3);
pub(crate) const TICK: Duration = Duration::from_millis(50);

/// A source of facts that a process may have, now or later.
pub(crate) trait Poller {
    /// Does whatever is due. `is_named` says that a runtime earlier in the list names the process's code.
    fn poll(&mut self, is_named: bool) -> Progress;

    /// The process has loaded something, so a search that has slowed down should look again.
    fn look_again(&mut self);

    /// Collects the last facts. The target's connections are closed if this takes long.
    fn finish(&mut self, is_named: bool);
}

/// What a poller tells the watcher after each poll.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    /// The first names are still to come, and are worth waiting for.
    pub is_pending: bool,
    /// It names the process's code, or is about to.
    pub gives_names: bool,
    /// How long the next poll can wait.
    pub pause: Duration,
}

impl Progress {
    pub const IDLE: Self = Self { is_pending: false, gives_names: false, pause: LONGEST_SLEEP };
}

/// The target process between one exec and the next, with the queue that takes its facts.
#[derive(Clone)]
pub(crate) struct Target {
    pub process: Arc<Process>,
    pub options: Options,
    /// The time of the exec that began this image, or 0 if that was before the attach.
    pub executed_at: u64,
    pub queue: Arc<Queue>,
    pub connections: Arc<Connections>,
}

impl Target {
    pub fn new(process: Arc<Process>, options: Options) -> Self {
        Self {
            process,
            options,
            executed_at: 0,
            queue: Arc::new(Queue::new(queue::CAPACITY)),
            connections: Arc::default(),
        }
    }
}

/// When to look for something that has not appeared: at every tick while the process starts, then ever more rarely.
pub(crate) struct SearchSchedule {
    began: Instant,
    /// The age of the process when the search began, if it is one of many. An old process seldom starts a runtime, so it
    /// is searched less often.
    age_then: Option<Duration>,
    eager_until: Instant,
    /// Whether it looks at every tick while the process starts. Among many, young processes may come by the dozen each
    /// second, and a runtime announces itself by mapping its library.
    uses_every_tick: bool,
    next: Instant,
}

impl SearchSchedule {
    pub fn new(target: &Target) -> Self {
        Self::at_age(
            target,
            if target.options.launched { Duration::ZERO } else { target.process.age().unwrap_or(START_UP) },
        )
    }

    /// Searches as often as in a process that has just started.
    pub fn anew(target: &Target) -> Self {
        Self::at_age(target, Duration::ZERO)
    }

    fn at_age(target: &Target, age: Duration) -> Self {
        let began = Instant::now();
        let age_then = target.options.is_one_of_many.then_some(age);
        let uses_every_tick = !target.options.is_one_of_many || target.options.launched;
        Self { began, age_then, uses_every_tick, eager_until: began + START_UP.saturating_sub(age), next: began }
    }

    pub fn is_eager(&self) -> bool {
        Instant::now() < self.eager_until
    }

    /// The time until the next look.
    pub fn pause(&self) -> Duration {
        if self.is_eager() && self.uses_every_tick {
            SHORT_TICK
        } else {
            self.next.saturating_duration_since(Instant::now())
        }
    }

    /// Says whether to look now, and if so counts the look.
    pub fn start_if_due(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.next;
        if is_due {
            let pause = match self.age_then.filter(|_| !self.is_eager() || !self.uses_every_tick) {
                Some(age) => (3 * (age + (now - self.began))).min(LONGEST_SLEEP),
                None => ((now - self.began) / 4).min(LONGEST_PAUSE),
            };
            self.next = now + pause.max(TICK);
        }
        is_due
    }
}
