//! Asks the runtime for a rundown, which lists the code that it has already compiled, and retries one that fails.

mod cost;
mod kept;
pub(super) mod listing;
mod methods;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::lock;

use crate::api::clock::Clock;
use crate::api::poller::Target;
use crate::dotnet::code::{CodeReporter, outside};
use crate::dotnet::ipc::{self, Client, REPLY_TIMEOUT};
use crate::dotnet::session::{Session, is_hang_up};
use crate::dotnet::settings::Reported;
pub(super) use cost::Estimate;
use kept::Footprint;
use listing::{Listing, Summary, tracing};

/// The buffer is raised to this size if the process has room, in case names are very long. It holds more than 400,000
/// typical methods.
const AMPLE_BUFFER: u64 = 256 << 20;
/// A rundown is retried, because a runtime lists nothing until it has finished starting. Attempts are limited, because
/// unanswered requests all run once the runtime responds again.
const MAX_ATTEMPTS: u32 = 4;
const SPACING: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(20);
/// The attach waits for this many times the estimated stall. The rundown itself is abandoned only much later, at
/// `TIMEOUT`.
const ESTIMATE_MARGIN: u32 = 5;
const TIMEOUT: Duration = Duration::from_secs(300);

/// Tells whether a live session has ended. It is a callback because that can happen at any moment.
type IsBroken<'a> = &'a dyn Fn() -> bool;

enum Stage {
    Due(Instant),
    Running { session: Session, summary: Arc<Mutex<Summary>>, since: Instant, before: Option<Footprint> },
    Over,
}

pub(crate) struct Rundown {
    target: Target,
    /// The generation of the target's connections when the rundown was created.
    generation: Option<u64>,
    client: Client,
    reporter: Arc<CodeReporter>,
    gaps_before: u64,
    stage: Stage,
    attempts: u32,
    estimate: Estimate,
    buffer_megabytes: u32,
    /// Whether the attach has stopped waiting for it.
    is_overdue: bool,
}

impl Rundown {
    /// Call this before the live sessions start, so that their losses are counted. The rundown does nothing until
    /// [`Self::plan`].
    pub fn new(target: &Target, client: Client, reporter: Arc<CodeReporter>) -> Self {
        Self {
            target: target.clone(),
            generation: target.connections.generation(),
            client,
            reporter,
            gaps_before: target.queue.gaps(),
            stage: Stage::Over,
            attempts: 0,
            estimate: Estimate::default(),
            buffer_megabytes: 0,
            is_overdue: false,
        }
    }

    /// `spare` is the room that the process has beyond `estimate`.
    pub fn plan(&mut self, estimate: Estimate, spare: u64) {
        let buffer = estimate.buffer.max(estimate.buffer.saturating_add(spare).min(AMPLE_BUFFER));
        self.buffer_megabytes = u32::try_from(buffer >> 20).unwrap_or(u32::MAX).max(1);
        self.estimate = estimate;
        self.stage = Stage::Due(Instant::now());
    }

    pub fn is_awaited(&self) -> bool {
        !matches!(self.stage, Stage::Over) && !self.is_overdue
    }

    pub fn session(&mut self) -> Option<&mut Session> {
        if let Stage::Running { session, .. } = &mut self.stage { Some(session) } else { None }
    }

    /// Moves the rundown to its next stage when that is due. Returns the GC's settings once it has delivered them.
    pub fn advance(&mut self, is_broken: IsBroken) -> Option<Reported> {
        let is_stopped = || self.target.process.status().is_ok_and(|status| status.stopped);
        match &self.stage {
            Stage::Due(time) if Instant::now() < *time || is_broken() => {}
            // Requests sent to a stopped process would pile up, and all run when it continues.
            Stage::Due(time) if is_stopped() => self.stop_waiting_if(time.elapsed() > REPLY_TIMEOUT),
            Stage::Due(_) if self.claim_start_slot() => self.start(is_broken),
            Stage::Running { session, .. } if session.outcome().is_some() => return self.conclude(is_broken),
            Stage::Running { session, since, .. } if since.elapsed() > TIMEOUT => session.close(),
            Stage::Running { since, .. } if !self.is_overdue && since.elapsed() > REPLY_TIMEOUT => {
                let is_late = since.elapsed() > REPLY_TIMEOUT + self.estimate.stall * ESTIMATE_MARGIN;
                self.stop_waiting_if(is_late || is_stopped());
            }
            _ => {}
        }
        None
    }

    fn stop_waiting_if(&mut self, is_late: bool) {
        if is_late && !std::mem::replace(&mut self.is_overdue, true) {
            let text = ".NET is slow to list its compiled methods, so they have no names until it does; continue the \
                        process if it is stopped, or use --rundown off";
            self.warn(text.into());
        }
    }

    /// Returns whether this rundown may start now. Rundowns are spaced out so that many runtimes do not stall at once,
    /// as they would when all their links are reopened.
    fn claim_start_slot(&self) -> bool {
        static NEXT_TURN: Mutex<Option<Instant>> = Mutex::new(None);
        let mut next = lock(&NEXT_TURN);
        let now = Instant::now();
        let is_free = next.is_none_or(|next| now >= next);
        if is_free && self.target.options.is_one_of_many {
            *next = Some(now + SPACING + self.estimate.stall.min(REPLY_TIMEOUT));
        }
        is_free
    }

    fn start(&mut self, is_broken: IsBroken) {
        self.attempts += 1;
        let summary = Arc::default();
        let listing = Listing { reporter: Arc::clone(&self.reporter), summary: Arc::clone(&summary) };
        let tracing = tracing(self.buffer_megabytes, self.estimate.has_maps);
        let before = Footprint::of(&self.target.process);
        match Session::start(&self.client, &tracing, Clock::of(&self.target.process), listing) {
            Ok(mut session) => {
                session.stop();
                self.stage = Stage::Running { session, summary, since: Instant::now(), before };
            }
            Err(ipc::Error::NoAnswer) if self.attempts < MAX_ATTEMPTS => {
                if !std::mem::replace(&mut self.is_overdue, true) {
                    self.warn_incomplete(
                        is_broken,
                        "the diagnostics socket does not answer",
                        "continue the process if it is stopped",
                    );
                }
                self.stage = Stage::Due(Instant::now() + REPLY_TIMEOUT * self.attempts);
            }
            Err(_) if self.attempts < MAX_ATTEMPTS => self.retry(),
            Err(error) => {
                self.warn_incomplete(is_broken, &format!("the diagnostics socket {error}"), "attach again");
                self.end();
            }
        }
    }

    pub fn conclude(&mut self, is_broken: IsBroken) -> Option<Reported> {
        let Stage::Running { session, summary, before, .. } = &self.stage else { return None };
        let summary = *lock(summary);
        let outcome = session.outcome()?;
        if let Some((before, after)) = before.zip(Footprint::of(&self.target.process)) {
            let bytes = after.kept_since(before, summary.buffered) as i64;
            if bytes > 0 {
                self.target.queue.push(RuntimeFact::DiagnosticsOverhead { time: memsampler_process::now(), bytes });
            }
        }
        match outcome {
            Ok(()) if summary.lost > 0 => {
                let cause = "their list did not fit into the buffer in the target";
                self.warn_incomplete(is_broken, cause, "give the process more memory, or start it under memsampler");
            }
            Ok(()) if summary.is_complete => self.target.queue.complete_names(self.gaps_before),
            Ok(()) if summary.methods == 0 && self.attempts < MAX_ATTEMPTS => {
                self.retry();
                return None;
            }
            // NativeAOT has no methods to list.
            Ok(()) if summary.methods == 0 => {}
            Ok(()) => self.warn_incomplete(is_broken, "their list ended early", "attach again"),
            // The runtime ends the stream if memsampler stops reading for a moment.
            Err(error) if is_hang_up(error) && self.attempts < MAX_ATTEMPTS && !is_broken() => {
                self.retry();
                return None;
            }
            Err(error) => {
                self.warn_incomplete(is_broken, &format!("their list could not be read ({error})"), "attach again")
            }
        }
        self.end();
        summary.settings
    }

    fn retry(&mut self) {
        self.stage = Stage::Due(Instant::now() + RETRY * self.attempts * self.attempts);
    }

    fn end(&mut self) {
        self.stage = Stage::Over;
        self.reporter.end_rundown();
    }

    fn warn_incomplete(&self, is_broken: IsBroken, cause: &str, remedy: &str) {
        self.target.queue.add_gap();
        // Neither our own closing of the streams nor the target's exit needs explaining.
        let is_explained = self.target.connections.generation() != self.generation || self.target.process.has_exited();
        if !is_explained && !is_broken() && !outside::can_name(&self.target.process) {
            self.warn(format!("some .NET methods compiled before the attach have no names: {cause}; {remedy}"));
        }
    }

    fn warn(&self, text: String) {
        self.target.queue.push(RuntimeFact::Warning(text));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dotnet::locate;
    use crate::dotnet::mock::Mock;

    /// Keeps making a rundown due, and returns how many requests it made and whether it is over.
    fn attempts_on(mock: &Mock) -> (u32, bool) {
        let target = Target::new(Arc::clone(&mock.process), crate::Options::default());
        let client = locate::listening(&target.process, &target.connections, false).unwrap().with_timeout(RETRY);
        let mut rundown = Rundown::new(&target, client, Arc::new(CodeReporter::new(Arc::clone(&target.queue), true)));
        rundown.plan(Estimate::default(), 0);
        for _ in 0..3 * MAX_ATTEMPTS {
            if let Stage::Due(time) = &mut rundown.stage {
                *time = Instant::now() - 2 * REPLY_TIMEOUT;
            }
            rundown.advance(&|| false);
        }
        assert!(!rundown.is_awaited() && matches!(target.queue.drain()[0], RuntimeFact::Warning(_)));
        (rundown.attempts, matches!(rundown.stage, Stage::Over))
    }

    #[test]
    fn a_silent_runtime_is_asked_a_few_times_and_a_stopped_one_never() {
        let mock = Mock::start("silent", ".");
        assert_eq!(attempts_on(&mock), (MAX_ATTEMPTS, true));
        mock.process.signal(rustix::process::Signal::STOP).unwrap();
        crate::dotnet::tests::wait_until(|| mock.process.status().unwrap().stopped);
        assert_eq!(attempts_on(&mock), (0, false));
    }
}
