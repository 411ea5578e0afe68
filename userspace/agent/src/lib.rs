//! Follows many processes, continuously.
//!
//! The calling thread drives the [`Fleet`], keeps each process's history, and cuts windows from that. Discovery, the
//! rules, the log, and the writing and sending of windows run on other threads. No thread that serves all processes
//! waits long for one of them, or for a disk: see [`memsampler_process::isolation`].

mod discovery;
mod followed;
mod judge;
mod log;
mod outputs;
mod probe_turns;
mod recorder;
mod repeats;
mod settings;
mod supervisor;
mod thread;
mod trend;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
pub use discovery::cgroup_folder;
use log::Logger;
use memsampler_process::isolation::{self, SharedThread};
use memsampler_session::{Attachments, Fleet};
use outputs::Outputs;
pub use settings::{Selection, Settings};
use supervisor::Supervisor;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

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
    outputs: Outputs,
    logger: Logger,
}

impl Agent {
    /// Installs the global `tracing` subscriber, which passes each line of the log to `write_line`. So a process can
    /// make only one agent.
    pub fn new(settings: Settings, write_line: fn(&str)) -> Result<Self> {
        let fleet = Fleet::start(settings.options.max_overhead)?;
        let logger = Logger::start(write_line)?;
        tracing::subscriber::set_global_default(logger.clone()).context("cannot start the log")?;
        let mut outputs = Outputs::new();
        outputs.configure(&settings)?;
        isolation::enable();
        Ok(Self { settings, fleet, outputs, logger })
    }

    /// Returns the fleet's hold on its processes, which the signal handler needs.
    pub fn attachments(&self) -> Arc<Attachments> {
        self.fleet.attachments()
    }

    /// Runs until `request`, which is polled a few times a second, says to finish, or until a thread has failed.
    pub fn run(self, mut request: impl FnMut() -> Option<Request>) -> Result<()> {
        let Self { settings, mut fleet, outputs, logger } = self;
        let _shared = SharedThread::enter();
        let mut supervisor = Supervisor::start(settings, outputs)?;
        while fleet.check().and_then(|()| supervisor.check()).is_ok() {
            match request() {
                Some(Request::Finish) => break,
                Some(Request::Reload(settings)) => supervisor.reload(&mut fleet, *settings),
                None => {}
            }
            supervisor.tick(&mut fleet);
            fleet.poll(POLL_INTERVAL, &mut supervisor);
        }
        let outcome = fleet.check().and_then(|()| supervisor.check());
        supervisor.is_finishing = true;
        fleet.finish(&mut supervisor);
        supervisor.finish();
        logger.flush();
        outcome
    }
}
