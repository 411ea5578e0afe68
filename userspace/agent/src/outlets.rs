//! Where windows go: the disk, the receivers and the server.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use memsampler_export::{AgentState, Board, Listen, Pusher, Server};
use memsampler_views::units::plural;

use crate::Settings;
use crate::log::{Log, Topic};
use crate::recorder::{Recorder, Tally};

const DISK_PATIENCE: Duration = Duration::from_secs(15);
/// What is not sent by then waits in the spool for the next start.
const PUSH_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Outlets {
    pub(crate) recorder: Option<Recorder>,
    pub(crate) pusher: Arc<Pusher>,
    pub(crate) board: Arc<Board>,
    pub(crate) state: AgentState,
    server: Option<(Listen, Server)>,
    is_pushing: bool,
    tally: Arc<Tally>,
    log: Log,
}

impl Outlets {
    pub(crate) fn new(log: Log) -> Self {
        let for_pusher = log.clone();
        let pusher = Arc::new(Pusher::new(Arc::new(move |line: &str| for_pusher.say(Topic::Export, line))));
        let (board, state, tally) = (Board::new(pusher.clone()), AgentState::default(), Arc::default());
        Self { recorder: None, pusher, board, state, server: None, is_pushing: false, tally, log }
    }

    /// If it fails, nothing has changed.
    pub(crate) fn configure(&mut self, settings: &Settings) -> Result<()> {
        let folder =
            settings.output_dir.as_ref().filter(|&new| self.recorder.as_ref().is_none_or(|old| old.path != *new));
        let recorder = folder.map(|path| Recorder::start(path, self.tally.clone(), self.log.clone())).transpose()?;
        let address = settings.listen.filter(|new| self.server.as_ref().is_none_or(|old| old.0.0 != new.0));
        let server = address.map(|address| Server::start(address, self.board.clone())).transpose()?;
        self.pusher.configure(&settings.push)?;

        self.is_pushing = !settings.push.destinations.is_empty();
        self.recorder = recorder.or(self.recorder.take()).filter(|_| settings.output_dir.is_some());
        self.recorder.iter().for_each(|recorder| recorder.resize(settings.output_size));
        server
            .iter()
            .for_each(|server| self.log.say(Topic::Agent, format!("listening on http://{}", server.address())));
        self.server = address.zip(server).or(self.server.take()).filter(|_| settings.listen.is_some());
        Ok(())
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.server.is_some()
    }

    /// Whether anything wants the windows of quiet processes too.
    pub(crate) fn wants_windows(&self) -> bool {
        self.is_pushing || self.is_serving()
    }

    pub(crate) fn beat(&mut self, processes: usize) {
        self.state.processes = processes as u64;
        self.state.recording_failures = self.tally.lost.load(Relaxed);
        self.state.recordings_bytes = self.tally.bytes.load(Relaxed);
        self.board.beat(self.state.clone());
    }

    /// Hands over what is waiting, and sums up.
    pub(crate) fn finish(mut self) {
        self.recorder.take().into_iter().for_each(|recorder| recorder.finish(DISK_PATIENCE));
        self.pusher.finish(PUSH_PATIENCE);
        self.pusher.counters().iter().for_each(|counters| self.log.say(Topic::Agent, counters.to_string()));
        let AgentState { attached, refused, attach_failures, oom_kills, .. } = self.state;
        let (written, lost) = (plural(self.tally.written.load(Relaxed), "recording"), self.tally.lost.load(Relaxed));
        let line = format!(
            "finished: followed {attached}, failed to follow {attach_failures}, refused {refused}, saw {}; \
             wrote {written}, dropped {lost}",
            plural(oom_kills, "OOM kill")
        );
        self.log.say(Topic::Agent, line);
    }
}
