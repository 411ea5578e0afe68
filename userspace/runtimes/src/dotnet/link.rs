//! The sessions with one runtime, from their start to their end.

use std::sync::Arc;

use super::allocations::LiveAllocations;
use super::buffer::Room;
use super::code::{self, CodeReporter, LiveCode};
use super::commands::{Provider, Tracing};
use super::events::{self, EventSource, LiveEvents};
use super::gc::{self, LiveCollections};
use super::ipc::{self, Client};
use super::rundown::Rundown;
use super::session::{Handler, Session, is_hang_up};
use super::settings::Reported;
use crate::clock::Clock;
use crate::runtime::Target;

pub(super) struct Link {
    target: Target,
    client: Client,
    clock: Clock,
    live: Vec<Session>,
    reporter: Arc<CodeReporter>,
    rundown: Rundown,
}

impl Link {
    /// Starts the live sessions. They come before the rundown, so that no code falls between the two.
    pub fn open(target: &Target, client: Client, major_version: u32) -> Result<Self, ipc::Error> {
        let Target { process, options, queue, .. } = target;
        let wants_rundown = options.names && options.rundown;
        // IL maps cost the target. A program that was launched has not loaded its assemblies yet.
        let wants_lines = options.names && (options.launched || (wants_rundown && code::any_has_pdb(process)));
        let reporter = CodeReporter::new(Arc::clone(queue), wants_rundown);
        let reporter = Arc::new(reporter.with_lines(wants_lines.then(|| Arc::clone(process))));
        let rundown = Rundown::new(target, client.clone(), Arc::clone(&reporter));
        let mut link =
            Self { target: target.clone(), client, clock: Clock::of(process), live: Vec::new(), reporter, rundown };
        if options.names {
            link.start(code::tracing(wants_lines), LiveCode::new(Arc::clone(&link.reporter)))?;
        }
        if options.collections {
            link.start(gc::TRACING, LiveCollections::new(Arc::clone(queue)))?;
        }
        // Each has a session of its own, so that its flood loses no names and no collections.
        if let Some(detail) = options.allocations {
            let providers = [detail.provider(major_version)];
            link.start(with_stacks(&providers, detail.buffer_megabytes()), LiveAllocations::new(Arc::clone(queue)))?;
        }
        if !options.events.is_empty() {
            let providers: Vec<Provider> = options.events.iter().map(EventSource::provider).collect();
            link.start(with_stacks(&providers, events::BUFFER_MEGABYTES), LiveEvents::new(Arc::clone(queue)))?;
        }
        if wants_rundown {
            link.rundown.plan(major_version, wants_lines);
        }
        Ok(link)
    }

    fn start(&mut self, wanted: Tracing, handler: impl Handler) -> Result<(), ipc::Error> {
        let buffer_megabytes = Room::of(&self.target.process).live_megabytes(wanted.buffer_megabytes);
        self.live.push(Session::start(&self.client, &Tracing { buffer_megabytes, ..wanted }, self.clock, handler)?);
        Ok(())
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

    /// Moves the rundown on, and gives the GC's settings once it has brought them.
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
        self.rundown.conclude(&|| is_broken(&self.live))
    }
}

fn is_broken(live: &[Session]) -> bool {
    live.iter().any(|session| session.outcome().is_some())
}

fn with_stacks<'a>(providers: &'a [Provider<'a>], buffer_megabytes: u32) -> Tracing<'a> {
    Tracing { providers, stacks: true, buffer_megabytes, rundown_keywords: 0 }
}
