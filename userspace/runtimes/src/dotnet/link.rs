//! The sessions with one runtime, from their start to their end.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use memsampler_facts::runtime::RuntimeFact;

use super::PATIENCE;
use super::allocations::LiveAllocations;
use super::clock::Clock;
use super::code::{self, CodeReporter, LiveCode};
use super::commands::{Provider, Tracing, affordable_megabytes};
use super::events::{self, EventSource, LiveEvents};
use super::gc::{self, LiveCollections};
use super::ipc::{self, Client};
use super::rundown::{self, Estimate, Listing, Summary};
use super::session::{Handler, Session, is_hang_up};
use super::settings::Reported;
use crate::lock;
use crate::runtime::Target;

/// The time to press Ctrl-C before a long rundown.
const NOTICE: Duration = Duration::from_secs(2);
/// A runtime lists nothing until it has finished starting.
const RUNDOWN_ATTEMPTS: u32 = 4;
const RUNDOWN_SPACING: Duration = Duration::from_millis(100);
const RUNDOWN_RETRY: Duration = Duration::from_millis(20);
/// The attach waits for this many times the estimate, and the rundown is given up only long after that.
const ESTIMATE_MARGIN: u32 = 5;
const RUNDOWN_TIMEOUT: Duration = Duration::from_secs(300);

enum Rundown {
    Due(Instant),
    Running { session: Session, summary: Arc<Mutex<Summary>>, since: Instant },
    Over,
}

pub(super) struct Link {
    target: Target,
    /// The gate's opening to which the sessions belong.
    opening: Option<u64>,
    client: Client,
    clock: Clock,
    live: Vec<Session>,
    reporter: Arc<CodeReporter>,
    gaps_before: u64,
    rundown: Rundown,
    attempts: u32,
    expected_stall: Duration,
    lists_maps: bool,
    /// Whether the attach has stopped waiting for the rundown.
    is_overdue: bool,
}

impl Link {
    /// Starts the live sessions. They come before the rundown, so that no code falls between the two.
    pub fn open(target: &Target, client: Client, major_version: u32) -> Result<Self, ipc::Error> {
        let Target { process, options, queue, .. } = target;
        let wants_rundown = options.names && options.rundown;
        // IL maps cost the target. A program that was launched has not loaded its assemblies yet.
        let wants_lines = options.names && (options.launched || (wants_rundown && code::any_has_pdb(process)));
        let reporter = CodeReporter::new(Arc::clone(queue), wants_rundown);
        let mut link = Self {
            target: target.clone(),
            opening: target.gate.opening(),
            client,
            clock: Clock::of(process),
            live: Vec::new(),
            reporter: Arc::new(reporter.with_lines(wants_lines.then(|| Arc::clone(process)))),
            gaps_before: queue.gaps(),
            rundown: Rundown::Over,
            attempts: 0,
            expected_stall: Duration::ZERO,
            lists_maps: false,
            is_overdue: false,
        };
        if options.names {
            let handler = LiveCode::new(Arc::clone(&link.reporter));
            link.live.push(Session::start(&link.client, &code::tracing(wants_lines), link.clock, handler)?);
        }
        if options.collections {
            let handler = LiveCollections::new(Arc::clone(queue));
            link.live.push(Session::start(&link.client, &gc::TRACING, link.clock, handler)?);
        }
        if let Some(detail) = options.allocations {
            let handler = LiveAllocations::new(Arc::clone(queue));
            link.start_with_stacks(&[detail.provider(major_version)], detail.buffer_megabytes(), handler)?;
        }
        if !options.events.is_empty() {
            let providers: Vec<Provider> = options.events.iter().map(EventSource::provider).collect();
            link.start_with_stacks(&providers, events::BUFFER_MEGABYTES, LiveEvents::new(Arc::clone(queue)))?;
        }
        if wants_rundown {
            let estimate = Estimate::of(process, major_version, wants_lines);
            let warning = estimate.warning(NOTICE);
            (link.expected_stall, link.lists_maps) = (estimate.stall, estimate.has_maps);
            link.rundown = Rundown::Due(Instant::now() + if warning.is_some() { NOTICE } else { Duration::ZERO });
            warning.into_iter().for_each(|text| link.warn(text));
            if wants_lines && !estimate.has_maps {
                link.warn(rundown::NO_MAPS.into());
            }
        }
        Ok(link)
    }

    /// A session of its own, so that its flood loses no names and no collections.
    fn start_with_stacks(
        &mut self,
        providers: &[Provider],
        megabytes: u32,
        handler: impl Handler,
    ) -> Result<(), ipc::Error> {
        let buffer_megabytes = affordable_megabytes(&self.target.process, megabytes);
        let tracing = Tracing { providers, stacks: true, buffer_megabytes, rundown_keywords: 0 };
        self.live.push(Session::start(&self.client, &tracing, self.clock, handler)?);
        Ok(())
    }

    pub fn awaits_rundown(&self) -> bool {
        !matches!(self.rundown, Rundown::Over) && !self.is_overdue
    }

    /// Whether a live session has ended by itself.
    pub fn is_broken(&self) -> bool {
        self.live.iter().any(|session| session.outcome().is_some())
    }

    /// What was wrong with a live stream, unless it merely ended.
    pub fn damage(&self) -> Option<String> {
        let mut errors = self.live.iter().filter_map(|session| session.outcome()?.as_ref().err());
        errors.find(|error| !is_hang_up(error)).map(ToString::to_string)
    }

    /// Moves the rundown on, and gives the GC's settings once it has brought them.
    pub fn advance(&mut self) -> Option<Reported> {
        self.reporter.report_lines();
        match &self.rundown {
            Rundown::Due(time) if Instant::now() >= *time && !self.is_broken() && self.takes_turn() => {
                self.start_rundown()
            }
            Rundown::Running { session, .. } if session.outcome().is_some() => return self.conclude_rundown(),
            Rundown::Running { session, since, .. } if since.elapsed() > RUNDOWN_TIMEOUT => session.close(),
            Rundown::Running { since, .. } if !self.is_overdue && since.elapsed() > PATIENCE => {
                let is_late = since.elapsed() > PATIENCE + self.expected_stall * ESTIMATE_MARGIN;
                if is_late || self.target.process.status().is_ok_and(|status| status.stopped) {
                    self.is_overdue = true;
                    self.warn(
                        ".NET is slow to list its compiled methods, so they have no names until it does; continue the \
                         process if it is stopped, or use --rundown off"
                            .into(),
                    );
                }
            }
            _ => {}
        }
        None
    }

    /// Stops every session and waits for its last events.
    pub fn finish(&mut self) -> Option<Reported> {
        let has_exited = self.target.process.has_exited();
        let running = if let Rundown::Running { session, .. } = &mut self.rundown { Some(session) } else { None };
        let mut sessions: Vec<_> = running.into_iter().chain(&mut self.live).collect();
        // A forked child of a dead target may hold the other end open.
        sessions.iter_mut().for_each(|session| if has_exited { session.close() } else { session.stop() });
        sessions.into_iter().for_each(Session::wait);
        self.reporter.report_lines();
        self.conclude_rundown()
    }

    /// Keeps many runtimes from stalling at once, as they would when all their links are made anew.
    fn takes_turn(&self) -> bool {
        static NEXT_TURN: Mutex<Option<Instant>> = Mutex::new(None);
        let (mut next, now) = (lock(&NEXT_TURN), Instant::now());
        let is_free = next.is_none_or(|next| now >= next);
        if is_free && self.target.options.is_one_of_many {
            *next = Some(now + RUNDOWN_SPACING + self.expected_stall.min(PATIENCE));
        }
        is_free
    }

    fn start_rundown(&mut self) {
        self.attempts += 1;
        let summary = Arc::default();
        let listing = Listing { reporter: Arc::clone(&self.reporter), summary: Arc::clone(&summary) };
        match Session::start(
            &self.client,
            &rundown::tracing(&self.target.process, self.lists_maps),
            self.clock,
            listing,
        ) {
            Ok(mut session) => {
                session.stop();
                self.rundown = Rundown::Running { session, summary, since: Instant::now() };
            }
            Err(ipc::Error::NoAnswer) => {
                if !std::mem::replace(&mut self.is_overdue, true) {
                    self.warn_incomplete(
                        "the diagnostics socket does not answer",
                        "continue the process if it is stopped",
                    );
                }
                self.rundown = Rundown::Due(Instant::now() + PATIENCE * self.attempts);
            }
            Err(_) if self.attempts < RUNDOWN_ATTEMPTS => self.retry_rundown(),
            Err(error) => {
                self.warn_incomplete(&format!("the diagnostics socket {error}"), "attach again");
                self.end_rundown();
            }
        }
    }

    fn conclude_rundown(&mut self) -> Option<Reported> {
        let Rundown::Running { session, summary, .. } = &self.rundown else { return None };
        let summary = *lock(summary);
        match session.outcome()? {
            Ok(()) if summary.lost > 0 => {
                let cause = "their list did not fit into the buffer in the target";
                self.warn_incomplete(cause, "give the process more memory, or start it under memsampler");
            }
            Ok(()) if summary.is_complete => self.target.queue.complete_names(self.gaps_before),
            Ok(()) if summary.methods == 0 && self.attempts < RUNDOWN_ATTEMPTS => {
                self.retry_rundown();
                return None;
            }
            // NativeAOT has no methods to list.
            Ok(()) if summary.methods == 0 => {}
            Ok(()) => self.warn_incomplete("their list ended early", "attach again"),
            Err(error) => self.warn_incomplete(&format!("their list could not be read ({error})"), "attach again"),
        }
        self.end_rundown();
        summary.settings
    }

    fn retry_rundown(&mut self) {
        self.rundown = Rundown::Due(Instant::now() + RUNDOWN_RETRY * self.attempts * self.attempts);
    }

    fn end_rundown(&mut self) {
        self.rundown = Rundown::Over;
        self.reporter.end_rundown();
    }

    fn warn_incomplete(&self, cause: &str, remedy: &str) {
        self.target.queue.add_gap();
        // Neither our own closing of the streams nor the target's exit needs explaining.
        if self.target.gate.opening() == self.opening && !self.is_broken() && !self.target.process.has_exited() {
            self.warn(format!("some .NET methods compiled before the attach have no names: {cause}; {remedy}"));
        }
    }

    fn warn(&self, text: String) {
        self.target.queue.push(RuntimeFact::Warning(text));
    }
}
