//! Where windows go: the disk, the receivers and the server.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use memsampler_export::{AgentCounters, Listen, Pusher, Server, ServerState};
use memsampler_facts::units::plural;
use memsampler_process::isolation::{Suspect, unless_stuck};
use tracing::{error, info};

use crate::log;
use crate::recorder::{Recorder, RecorderCounters};
use crate::settings::Settings;

const DISK_TIMEOUT: Duration = Duration::from_secs(15);
/// What is not sent by then waits in the spool for the next start.
const PUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Outputs {
    pub(crate) recorder: Option<Recorder>,
    pub(crate) pusher: Arc<Pusher>,
    pub(crate) server_state: Arc<ServerState>,
    pub(crate) counters: AgentCounters,
    /// The server, with the address that the settings asked for, whose port may be 0.
    server: Option<(Listen, Server)>,
    is_pushing: bool,
    recorder_counters: Arc<RecorderCounters>,
}

impl Outputs {
    pub(crate) fn new() -> Self {
        let pusher = Arc::new(Pusher::new(Arc::new(move |line: &str| info!(target: log::EXPORT, "{line}"))));
        let server_state = ServerState::new(pusher.clone());
        let counters = AgentCounters::default();
        let recorder_counters = Arc::default();
        Self { recorder: None, pusher, server_state, counters, server: None, is_pushing: false, recorder_counters }
    }

    /// Applies new settings, or changes nothing if it fails.
    pub(crate) fn configure(&mut self, settings: &Settings) -> Result<()> {
        let folder =
            settings.output_dir.as_ref().filter(|&new| self.recorder.as_ref().is_none_or(|old| old.path != *new));
        let recorder = folder.map(|path| self.start_recorder(path.clone())).transpose()?;
        let address = settings.listen.filter(|new| self.server.as_ref().is_none_or(|old| old.0.0 != new.0));
        // Two addresses with one port may overlap, so the old server has to go first.
        let in_the_way = self.server.take_if(|old| address.is_some_and(|new| new.0.port() == old.1.address().port()));
        let displaced = in_the_way.map(|(asked, server)| (asked, Listen(server.address())));
        let server = address.map(|address| Server::start(address, self.server_state.clone())).transpose();
        let server = server.and_then(|server| self.pusher.configure(&settings.push).map(|()| server));
        if server.is_err()
            && let Some((asked, bound)) = displaced
        {
            self.listen_again(asked, bound);
        }
        let server = server?;

        self.is_pushing = !settings.push.destinations.is_empty();
        self.recorder = recorder.or(self.recorder.take()).filter(|_| settings.output_dir.is_some());
        if let Some(recorder) = &self.recorder {
            recorder.resize(settings.output_size);
        }
        if let Some(server) = &server {
            info!(target: log::AGENT, "listening on http://{}", server.address());
        }
        self.server = address.zip(server).or(self.server.take()).filter(|_| settings.listen.is_some());
        Ok(())
    }

    fn start_recorder(&self, path: PathBuf) -> Result<Recorder> {
        let problem = format!("cannot write to {}", path.display());
        let counters = self.recorder_counters.clone();
        unless_stuck(Suspect::OwnDisk, move || Recorder::start(&path, counters)).context(problem)?
    }

    fn listen_again(&mut self, asked: Listen, bound: Listen) {
        match Server::start(bound, self.server_state.clone()) {
            Ok(server) => self.server = Some((asked, server)),
            Err(error) => error!(target: log::AGENT, "{error:#}"),
        }
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.server.is_some()
    }

    /// Whether any output wants the windows of quiet processes too.
    pub(crate) fn wants_windows(&self) -> bool {
        self.is_pushing || self.is_serving()
    }

    pub(crate) fn heartbeat(&mut self, processes: usize) {
        self.counters.processes = processes as u64;
        self.counters.recording_failures = self.recorder_counters.lost.load(Relaxed);
        self.counters.recordings_bytes = self.recorder_counters.bytes.load(Relaxed);
        self.server_state.heartbeat(self.counters.clone());
    }

    /// Writes and sends what is waiting, and logs the totals.
    pub(crate) fn finish(mut self) {
        if let Some(recorder) = self.recorder.take() {
            recorder.finish(DISK_TIMEOUT);
        }
        self.pusher.finish(PUSH_TIMEOUT);
        for counters in self.pusher.counters() {
            info!(target: log::AGENT, "{counters}");
        }
        let AgentCounters { attached, refused, attach_failures, oom_kills, .. } = self.counters;
        let written = self.recorder_counters.written.load(Relaxed);
        // This includes the recordings that a hung disk or a failed thread has left behind.
        let dropped = self.recorder_counters.submitted.load(Relaxed).saturating_sub(written);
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
    use crate::settings::Selection;
    use crate::supervisor::Supervisor;

    /// Returns settings that match no process.
    fn settings(listen: Option<SocketAddr>) -> Settings {
        Settings {
            selection: Selection { cgroups: vec!["/no/such/group".into()], ..Selection::default() },
            options: Default::default(),
            max_probed: 1,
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
        let mut outputs = Outputs::new();
        let bound = |outputs: &Outputs| outputs.server.as_ref().unwrap().1.address();
        outputs.configure(&settings(Some((Ipv4Addr::LOCALHOST, 0).into()))).unwrap();
        // It overlaps with the first as 0.0.0.0 would, and stays on loopback.
        let first = bound(&outputs);
        let mapped = Ipv4Addr::LOCALHOST.to_ipv6_mapped();
        let second = SocketAddr::from((mapped, first.port()));

        let mut bad = settings(Some(second));
        bad.push.spool_size = 0;
        bad.push.destinations.push(Destination::new(Protocol::Otlp, "http://localhost".parse().unwrap()));
        assert!(outputs.configure(&bad).is_err());
        assert!(bound(&outputs) == first && TcpStream::connect(first).is_ok());

        if TcpListener::bind((mapped, 0)).is_ok() {
            outputs.configure(&settings(Some(second))).unwrap();
            assert_eq!(bound(&outputs), second);
        }
    }

    #[test]
    fn a_failed_recorder_ends_the_agent_and_its_windows_are_counted() {
        let (_, lines, _guard) = log::capture();
        let mut supervisor = Supervisor::start(settings(None), Outputs::new()).unwrap();
        supervisor.check().unwrap();
        let recorder = Recorder::failed(supervisor.outputs.recorder_counters.clone());
        supervisor.outputs.recorder.insert(recorder).submit(Arc::default(), false);
        assert!(supervisor.check().unwrap_err().to_string().contains("writes recordings"));
        supervisor.outputs.finish();
        let last = lines.iter().find(|line| line.starts_with("finished")).unwrap();
        assert!(last.ends_with("wrote 0 recordings, dropped 1"), "{last}");
    }
}
