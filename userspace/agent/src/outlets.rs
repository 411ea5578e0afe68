//! Where windows go: the disk, the receivers and the server.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use memsampler_export::{AgentState, Board, Listen, Pusher, Server};
use memsampler_views::units::plural;
use tracing::{error, info};

use crate::log;
use crate::recorder::{Recorder, Tally};
use crate::settings::Settings;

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
}

impl Outlets {
    pub(crate) fn new() -> Self {
        let pusher = Arc::new(Pusher::new(Arc::new(move |line: &str| info!(target: log::EXPORT, "{line}"))));
        let board = Board::new(pusher.clone());
        let state = AgentState::default();
        let tally = Arc::default();
        Self { recorder: None, pusher, board, state, server: None, is_pushing: false, tally }
    }

    /// If it fails, nothing has changed.
    pub(crate) fn configure(&mut self, settings: &Settings) -> Result<()> {
        let folder =
            settings.output_dir.as_ref().filter(|&new| self.recorder.as_ref().is_none_or(|old| old.path != *new));
        let recorder = folder.map(|path| Recorder::start(path, self.tally.clone())).transpose()?;
        let address = settings.listen.filter(|new| self.server.as_ref().is_none_or(|old| old.0.0 != new.0));
        // Two addresses with one port may overlap, so the old server has to go first.
        let in_the_way = self.server.take_if(|old| address.is_some_and(|new| new.0.port() == old.1.address().port()));
        let displaced = in_the_way.map(|(asked, server)| (asked, Listen(server.address())));
        let server = address.map(|address| Server::start(address, self.board.clone())).transpose();
        let server = server.and_then(|server| self.pusher.configure(&settings.push).map(|()| server));
        let server = server.inspect_err(|_| displaced.into_iter().for_each(|old| self.listen_again(old)))?;

        self.is_pushing = !settings.push.destinations.is_empty();
        self.recorder = recorder.or(self.recorder.take()).filter(|_| settings.output_dir.is_some());
        self.recorder.iter().for_each(|recorder| recorder.resize(settings.output_size));
        if let Some(server) = &server {
            info!(target: log::AGENT, "listening on http://{}", server.address());
        }
        self.server = address.zip(server).or(self.server.take()).filter(|_| settings.listen.is_some());
        Ok(())
    }

    fn listen_again(&mut self, (asked, bound): (Listen, Listen)) {
        match Server::start(bound, self.board.clone()) {
            Ok(server) => self.server = Some((asked, server)),
            Err(error) => error!(target: log::AGENT, "{error:#}"),
        }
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
        for counters in self.pusher.counters() {
            info!(target: log::AGENT, "{counters}");
        }
        let AgentState { attached, refused, attach_failures, oom_kills, .. } = self.state;
        let written = self.tally.written.load(Relaxed);
        // With those that a hung disk or a failed thread has left behind.
        let dropped = self.tally.submitted.load(Relaxed).saturating_sub(written);
        info!(
            target: log::AGENT,
            "finished: followed {attached}, failed to follow {attach_failures}, refused {refused}, saw {}; \
             wrote {}, dropped {dropped}",
            plural(oom_kills, "OOM kill"),
            plural(written, "recording"),
        );
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};

    use memsampler_export::{Destination, Protocol};

    use super::*;
    use crate::crew::Crew;
    use crate::settings::Selection;

    /// They match no process.
    fn settings(listen: Option<SocketAddr>) -> Settings {
        Settings {
            selection: Selection { cgroups: vec!["/no/such/group".into()], ..Selection::default() },
            options: Default::default(),
            interval: Duration::from_secs(1),
            history: Duration::from_secs(1),
            output_dir: None,
            output_size: 0,
            listen: listen.map(Listen),
            push: Default::default(),
        }
    }

    #[test]
    fn a_reload_can_keep_the_port_and_change_the_address() {
        let _log = log::capture();
        let mut outlets = Outlets::new();
        let bound = |outlets: &Outlets| outlets.server.as_ref().unwrap().1.address();
        outlets.configure(&settings(Some((Ipv4Addr::LOCALHOST, 0).into()))).unwrap();
        // It overlaps with the first as 0.0.0.0 would, and stays on loopback.
        let first = bound(&outlets);
        let mapped = Ipv4Addr::LOCALHOST.to_ipv6_mapped();
        let second = SocketAddr::from((mapped, first.port()));

        let mut bad = settings(Some(second));
        bad.push.spool_size = 0;
        bad.push.destinations.push(Destination::new(Protocol::Otlp, "http://localhost".parse().unwrap()));
        assert!(outlets.configure(&bad).is_err());
        assert!(bound(&outlets) == first && TcpStream::connect(first).is_ok());

        if TcpListener::bind((mapped, 0)).is_ok() {
            outlets.configure(&settings(Some(second))).unwrap();
            assert_eq!(bound(&outlets), second);
        }
    }

    #[test]
    fn a_failed_recorder_ends_the_agent_and_its_windows_are_counted() {
        let (_, lines, _guard) = log::capture();
        let mut crew = Crew::start(settings(None), Outlets::new()).unwrap();
        crew.check().unwrap();
        let recorder = Recorder::failed(crew.outlets.tally.clone());
        crew.outlets.recorder.insert(recorder).submit(Arc::default(), false);
        assert!(crew.check().unwrap_err().to_string().contains("writes recordings"));
        crew.outlets.finish();
        let last = lines.iter().find(|line| line.starts_with("finished")).unwrap();
        assert!(last.ends_with("wrote 0 recordings, dropped 1"), "{last}");
    }
}
