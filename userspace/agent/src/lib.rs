//! Follows many processes, continuously.
//!
//! The calling thread drives the [`Fleet`], keeps each process's history, and cuts windows from that. Discovery, the log,
//! and the writing and sending of windows have threads of their own. A reload uses the disk on the calling thread.

mod crew;
mod discovery;
mod log;
mod member;
mod outlets;
mod recorder;
mod settings;
mod thread;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use crew::Crew;
pub use discovery::{cgroup_folder, runtime_names};
use log::Logger;
use memsampler_session::{Fleet, Hold};
use outlets::Outlets;
pub use settings::{Selection, Settings};

const TURN: Duration = Duration::from_millis(500);

/// What the agent is to do next.
pub enum Request {
    /// Take these settings, or say why there are none and keep the old ones.
    Reload(Box<Result<Settings>>),
    /// Deliver the last windows and return.
    Finish,
}

/// An agent whose programs are loaded, and which follows nothing yet.
pub struct Agent {
    settings: Settings,
    fleet: Fleet,
    outlets: Outlets,
    logger: Logger,
}

impl Agent {
    /// Installs the process's global `tracing` subscriber, which passes each line of the log to `write_line`. So a process
    /// can make only one agent.
    pub fn new(settings: Settings, write_line: fn(&str)) -> Result<Self> {
        let fleet = Fleet::start(settings.options.max_overhead)?;
        let logger = Logger::start(write_line)?;
        tracing::subscriber::set_global_default(logger.clone()).context("cannot start the log")?;
        let mut outlets = Outlets::new();
        outlets.configure(&settings)?;
        Ok(Self { settings, fleet, outlets, logger })
    }

    /// For the signal handler.
    pub fn hold(&self) -> Arc<Hold> {
        self.fleet.hold()
    }

    /// Runs until `request`, which is asked a few times a second, says to finish, or until a thread has failed.
    pub fn run(self, mut request: impl FnMut() -> Option<Request>) -> Result<()> {
        let Self { settings, mut fleet, outlets, logger } = self;
        let mut crew = Crew::start(settings, outlets)?;
        while fleet.check().and_then(|()| crew.check()).is_ok() {
            match request() {
                Some(Request::Finish) => break,
                Some(Request::Reload(settings)) => crew.reload(&mut fleet, *settings),
                None => {}
            }
            crew.tick(&mut fleet);
            fleet.poll(TURN, &mut crew);
        }
        let outcome = fleet.check().and_then(|()| crew.check());
        crew.is_finishing = true;
        fleet.finish(&mut crew);
        crew.outlets.finish();
        logger.flush();
        outcome
    }
}
