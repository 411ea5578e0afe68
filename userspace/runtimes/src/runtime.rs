//! What every kind of runtime implements, and what it is given.

use std::sync::Arc;
use std::time::{Duration, Instant};

use memsampler_process::Process;

use crate::Options;
use crate::gate::Gate;
use crate::queue::Queue;

/// How long a new process may take to start its runtime.
const START_UP: Duration = Duration::from_secs(3);
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(300);
pub(crate) const SHORT_TICK: Duration = Duration::from_millis(3);
pub(crate) const TICK: Duration = Duration::from_millis(50);

/// A source of facts that a process may have, now or later.
pub(crate) trait Runtime {
    /// Does whatever is due. `is_named` says that a runtime earlier in the list names the process's code.
    fn poll(&mut self, is_named: bool) -> Progress;

    /// The process has loaded something, so a search that has slowed down should look again.
    fn look_again(&mut self);

    /// Collects the last facts. The gate is closed if this takes long.
    fn finish(&mut self, is_named: bool);
}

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
    pub const IDLE: Self = Self { is_pending: false, gives_names: false, pause: LONGEST_PAUSE };
}

/// One program image of the target, and the way to the consumer.
#[derive(Clone)]
pub(crate) struct Target {
    pub process: Arc<Process>,
    pub options: Options,
    pub queue: Arc<Queue>,
    pub gate: Arc<Gate>,
}

/// When to look for something that has not appeared: at every tick while the process starts, then ever more rarely.
pub(crate) struct Search {
    began: Instant,
    age_then: Duration,
    eager_until: Instant,
    next: Instant,
}

impl Search {
    pub fn new(target: &Target) -> Self {
        Self::at_age(if target.options.launched { Duration::ZERO } else { target.process.age().unwrap_or(START_UP) })
    }

    /// As for a process that has just started.
    pub fn anew() -> Self {
        Self::at_age(Duration::ZERO)
    }

    fn at_age(age: Duration) -> Self {
        let began = Instant::now();
        Self { began, age_then: age, eager_until: began + START_UP.saturating_sub(age), next: began }
    }

    pub fn is_eager(&self) -> bool {
        Instant::now() < self.eager_until
    }

    /// The time until the next look.
    pub fn pause(&self) -> Duration {
        if self.is_eager() { SHORT_TICK } else { self.next.saturating_duration_since(Instant::now()) }
    }

    /// Says whether to look now, and if so counts the look.
    pub fn take_turn(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.next;
        if is_due {
            self.next = now
                + if self.is_eager() { (now - self.began) / 4 } else { self.age_then + (now - self.began) }
                    .clamp(TICK, LONGEST_PAUSE);
        }
        is_due
    }
}
