//! The sessions with one runtime, from their start to their end.

use std::sync::Arc;

use memsampler_facts::runtime::RuntimeFact;

use super::allocations::LiveAllocations;
use super::code::{self, CodeReporter, LiveCode};
use super::commands::{LIVE_WRITE_TIMEOUT, Provider, Tracing};
use super::events::{self, LiveEvents};
use super::gc::{self, LiveCollections};
use super::ipc::{self, Client};
use super::memory_plan::MemoryPlan;
use super::rundown::{Estimate, Rundown};
use super::session::{Handler, Session, is_hang_up};
use super::settings::Reported;
use crate::api::clock::Clock;
use crate::api::options::{EventSource, RundownPolicy};
use crate::api::poller::Target;

/// The runtime takes three blocks of 100 KiB from malloc for each session, in which it puts the stream together.
const SESSION_BYTES: i64 = 300 << 10;

pub(super) struct Link {
    target: Target,
    client: Client,
    clock: Clock,
    memory_plan: MemoryPlan,
    live: Vec<Session>,
    reporter: Arc<CodeReporter>,
    rundown: Rundown,
}

impl Link {
    /// Plans how much memory the live sessions may take in the target, or says why they must not start.
    pub fn plan_memory(target: &Target) -> Result<MemoryPlan, String> {
        let options = &target.options;
        let sessions = [options.names, options.collections, options.allocations.is_some(), !options.events.is_empty()];
        let count = sessions.into_iter().filter(|&is_wanted| is_wanted).count();
        MemoryPlan::new(&target.process, count as u64, options.rundown == RundownPolicy::On)
    }

    /// Starts the live sessions. They come before the rundown, so that no code falls between the two.
    pub fn open(
        target: &Target,
        client: Client,
        major_version: u32,
        mut memory_plan: MemoryPlan,
    ) -> Result<Self, ipc::Error> {
        let Target { process, options, queue, .. } = target;
        // IL maps are costly for the target, so they are requested only if it has PDBs. A program that was just
        // launched has not loaded its assemblies yet, so it is assumed to have some.
        let has_lines = options.names && (options.launched || code::any_has_pdb(process));
        let estimate = options.names.then(|| choose_rundown(target, major_version, has_lines, &memory_plan)).flatten();
        memory_plan.reserve(estimate.map_or(0, |estimate| estimate.memory()));
        let wants_lines = has_lines && (options.launched || estimate.is_some());
        let reporter = CodeReporter::new(Arc::clone(queue), estimate.is_some());
        let reporter = Arc::new(reporter.with_lines(wants_lines.then(|| Arc::clone(process))));
        let rundown = Rundown::new(target, client.clone(), Arc::clone(&reporter));
        let clock = Clock::of(process);
        let mut link = Self { target: target.clone(), client, clock, memory_plan, live: Vec::new(), reporter, rundown };
        if options.names {
            link.start(code::tracing(wants_lines), LiveCode::new(Arc::clone(&link.reporter)))?;
        }
        if options.collections {
            link.start(gc::TRACING, LiveCollections::new(Arc::clone(queue)))?;
        }
        // Allocations and user events each get their own session, so that a flood of them loses no names or
        // collections.
        if let Some(detail) = options.allocations {
            let providers = [detail.provider(major_version)];
            link.start(with_stacks(&providers, detail.buffer_megabytes()), LiveAllocations::new(Arc::clone(queue)))?;
        }
        if !options.events.is_empty() {
            let providers: Vec<Provider> = options.events.iter().map(EventSource::provider).collect();
            link.start(with_stacks(&providers, events::BUFFER_MEGABYTES), LiveEvents::new(Arc::clone(queue)))?;
        }
        if let Some(estimate) = estimate {
            link.rundown.plan(estimate, link.memory_plan.spare());
        }
        Ok(link)
    }

    fn start(&mut self, wanted: Tracing, handler: impl Handler) -> Result<(), ipc::Error> {
        let buffer_megabytes = self.memory_plan.take_buffer_megabytes(wanted.buffer_megabytes);
        self.live.push(Session::start(&self.client, &Tracing { buffer_megabytes, ..wanted }, self.clock, handler)?);
        self.report_kept(SESSION_BYTES);
        Ok(())
    }

    fn report_kept(&self, bytes: i64) {
        self.target.queue.push(RuntimeFact::DiagnosticsOverhead { time: memsampler_process::now(), bytes });
    }

    fn end_live_sessions(&mut self) {
        let count = self.live.drain(..).count();
        if count > 0 {
            self.report_kept(-SESSION_BYTES * count as i64);
        }
    }

    pub fn awaits_rundown(&self) -> bool {
        self.rundown.is_awaited()
    }

    /// Whether a live session has ended by itself.
    pub fn is_broken(&self) -> bool {
        is_broken(&self.live)
    }

    /// What was wrong with a live stream, unless it merely ended.
    pub fn damage(&self) -> Option<String> {
        let mut errors = self.live.iter().filter_map(|session| session.outcome()?.as_ref().err());
        errors.find(|error| !is_hang_up(error)).map(ToString::to_string)
    }

    /// Advances the rundown, and returns the GC's settings once the rundown has delivered them.
    pub fn advance(&mut self) -> Option<Reported> {
        self.reporter.report_lines();
        self.rundown.advance(&|| is_broken(&self.live))
    }

    /// Stops every session and waits for its last events.
    pub fn finish(&mut self) -> Option<Reported> {
        let has_exited = self.target.process.has_exited();
        let mut sessions: Vec<_> = self.rundown.session().into_iter().chain(&mut self.live).collect();
        // A forked child of a dead target may hold the other end open.
        sessions.iter_mut().for_each(|session| if has_exited { session.close() } else { session.stop() });
        sessions.into_iter().for_each(Session::wait);
        self.reporter.report_lines();
        let reported = self.rundown.conclude(&|| is_broken(&self.live));
        self.end_live_sessions();
        reported
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.end_live_sessions();
    }
}

/// Chooses the rundown to ask for, if any. Warns about what `--rundown on` is going to cost, or about the names or
/// lines that will be missing if they cannot be read from outside either.
fn choose_rundown(target: &Target, major_version: u32, wants_lines: bool, plan: &MemoryPlan) -> Option<Estimate> {
    let policy = target.options.rundown;
    let warn = |text| target.queue.push(RuntimeFact::Warning(text));
    let warn_of_missing = |what: &str| {
        if !code::outside::can_name(&target.process) {
            warn(format!(".NET methods compiled before the attach have no {what}"));
        }
    };
    if policy == RundownPolicy::Off {
        warn_of_missing("names, because the rundown is off; use --rundown auto to get them");
        return None;
    }
    let chosen = Estimate::choose(&target.process, major_version, wants_lines, policy, plan);
    match &chosen {
        Err(cause) => warn_of_missing(&format!("names, because {cause}; --rundown on asks for them regardless")),
        Ok(estimate) if wants_lines && !estimate.has_maps => {
            warn_of_missing("line numbers, which would cost too much; --rundown on asks for them regardless");
        }
        Ok(estimate) => {
            if let Some(cost) = estimate.why_unsafe(plan) {
                warn(format!("asking .NET for a rundown as told, though {cost}"));
            }
        }
    }
    chosen.ok()
}

fn is_broken(live: &[Session]) -> bool {
    live.iter().any(|session| session.outcome().is_some())
}

fn with_stacks<'a>(providers: &'a [Provider<'a>], buffer_megabytes: u32) -> Tracing<'a> {
    Tracing { providers, stacks: true, buffer_megabytes, rundown_keywords: 0, write_timeout: LIVE_WRITE_TIMEOUT }
}
