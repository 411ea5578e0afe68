//! The state that the agent publishes and the server shows. No lock is held while a page is made.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use memsampler_analysis::summary::{Diagnosis, Order, Summary};
use memsampler_analysis::{Query, View};
use memsampler_process::lock;
use memsampler_recording::{ProcessRecord, Recording};

use crate::push::{Counters, Pusher};

/// The agent's own counts.
#[derive(Debug, Default, Clone)]
pub struct AgentCounters {
    /// Processes that are followed now.
    pub processes: u64,
    /// Processes that were ever attached to.
    pub attached: u64,
    /// Processes that could not be attached to.
    pub attach_failures: u64,
    /// Processes that were turned away, because too many were followed.
    pub refused: u64,
    /// Followed processes that the OOM killer took.
    pub oom_kills: u64,
    /// Windows made.
    pub windows: u64,
    /// Writes of recordings that failed.
    pub recording_failures: u64,
    /// Reloads that left the old settings running.
    pub reload_failures: u64,
    /// The size of the recordings on disk now.
    pub recordings_bytes: u64,
}

/// The latest window of one process, and its findings.
pub(super) struct PublishedProcess {
    pub(super) window: Arc<Recording>,
    history: Arc<Recording>,
    /// The next window shares these if it comes with the same history.
    findings: Arc<OnceLock<Vec<Diagnosis>>>,
}

impl PublishedProcess {
    pub(super) fn record(&self) -> Option<&ProcessRecord> {
        self.window.processes.values().next()
    }

    /// Returns the findings. They are computed on the first request, so they cost nothing unless someone asks.
    pub(super) fn findings(&self) -> &[Diagnosis] {
        self.findings.get_or_init(|| {
            let query = Query::default();
            let summary = View::new(&self.history, &query).map(|view| Summary::of(&view, Order::default(), 0));
            summary.map(|summary| summary.findings).unwrap_or_default()
        })
    }
}

/// The state that the agent publishes and the server shows.
pub struct ServerState {
    pusher: Arc<Pusher>,
    processes: Mutex<BTreeMap<u32, Arc<PublishedProcess>>>,
    agent: Mutex<(AgentCounters, Instant)>,
}

impl ServerState {
    /// Creates a state without processes. The server shows `pusher`'s counters too.
    pub fn new(pusher: Arc<Pusher>) -> Arc<Self> {
        Arc::new(Self {
            pusher,
            processes: Mutex::default(),
            agent: Mutex::new((AgentCounters::default(), Instant::now())),
        })
    }

    /// Replaces the last window of its process.
    pub fn publish(&self, window: Arc<Recording>) {
        self.publish_with(window.clone(), window);
    }

    /// Replaces the last window of its process, and takes the findings from the longer recording `history`.
    pub fn publish_with(&self, window: Arc<Recording>, history: Arc<Recording>) {
        let Some(pid) = window.processes.values().next().map(|record| record.process.pid) else { return };
        let unchanged = self.process(pid).filter(|last| Arc::ptr_eq(&last.history, &history));
        let findings = unchanged.map(|last| last.findings.clone()).unwrap_or_default();
        lock(&self.processes).insert(pid, Arc::new(PublishedProcess { window, history, findings }));
    }

    /// Forgets a process.
    pub fn remove(&self, pid: u32) {
        lock(&self.processes).remove(&pid);
    }

    /// Updates the agent's counts, and tells the health check that the agent's loop is running.
    pub fn heartbeat(&self, counts: AgentCounters) {
        *lock(&self.agent) = (counts, Instant::now());
    }

    /// Returns the agent's counts, and the time since its last heartbeat.
    pub(super) fn agent(&self) -> (AgentCounters, Duration) {
        let agent = lock(&self.agent);
        (agent.0.clone(), agent.1.elapsed())
    }

    pub(super) fn process(&self, pid: u32) -> Option<Arc<PublishedProcess>> {
        lock(&self.processes).get(&pid).cloned()
    }

    pub(super) fn processes(&self) -> Vec<Arc<PublishedProcess>> {
        lock(&self.processes).values().cloned().collect()
    }

    pub(super) fn destinations(&self) -> Vec<Counters> {
        self.pusher.counters()
    }
}
