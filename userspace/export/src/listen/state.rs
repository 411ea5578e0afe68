//! The state that the agent publishes and the server shows. No lock is held while a page is made.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use memsampler_analysis::brief::{Brief, BriefFinding};
use memsampler_process::lock;
use memsampler_recording::{ProcessRecord, Recording};

use crate::push::{Counters, Pusher};

/// The agent's own counts.
#[derive(Debug, Default, Clone)]
pub struct AgentCounters {
    /// Processes that are followed now.
    pub processes: u64,
    /// Those of them that have a turn at the malloc probes.
    pub probed: u64,
    /// Processes that were ever attached to.
    pub attached: u64,
    /// Processes that could not be attached to.
    pub attach_failures: u64,
    /// Processes that were turned away, because too many were followed.
    pub refused: u64,
    /// Followed processes that the OOM killer took.
    pub oom_kills: u64,
    /// Findings that were logged.
    pub findings: u64,
    /// Calls to a process or a file system that have not returned.
    pub stuck_calls: u64,
    /// Windows made.
    pub windows: u64,
    /// Writes of recordings that failed.
    pub recording_failures: u64,
    /// Reloads that left the old settings running.
    pub reload_failures: u64,
    /// The size of the recordings on disk now.
    pub recordings_bytes: u64,
}

/// How a process's RSS moves, by the kernel's own count. It is known from the moment that the process is found.
#[derive(Debug, Default, Clone)]
pub struct Movement {
    /// The name of its service.
    pub service: String,
    /// Its RSS now.
    pub rss: u64,
    /// By how much that has changed in `span`.
    pub change: i64,
    /// The time that the agent remembers.
    pub span: Duration,
    /// Its change in a second over the last minute, once there are two readings.
    pub rate: Option<f64>,
}

/// What is known of one process.
#[derive(Default, Clone)]
pub(super) struct PublishedProcess {
    pub(super) pid: u32,
    pub(super) movement: Movement,
    pub(super) window: Option<Arc<Recording>>,
    /// What its recent windows come to together.
    pub(super) brief: Option<Arc<Brief>>,
}

impl PublishedProcess {
    pub(super) fn record(&self) -> Option<&ProcessRecord> {
        self.window.as_ref()?.processes.values().next()
    }

    pub(super) fn findings(&self) -> &[BriefFinding] {
        self.brief.as_ref().map_or(&[], |brief| &brief.findings)
    }

    /// Nanoseconds until its cgroup reaches its limit, if it is heading there.
    pub(super) fn time_left(&self) -> Option<u64> {
        self.brief.as_ref()?.forecast?.time_left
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

    fn update(&self, pid: u32, change: impl FnOnce(&mut PublishedProcess)) {
        let new = || Arc::new(PublishedProcess { pid, ..PublishedProcess::default() });
        change(Arc::make_mut(lock(&self.processes).entry(pid).or_insert_with(new)));
    }

    /// Replaces the last window of its process.
    pub fn publish(&self, window: Arc<Recording>) {
        let Some(pid) = window.processes.values().next().map(|record| record.process.pid) else { return };
        self.update(pid, |process| process.window = Some(window));
    }

    /// Replaces what is known of a process's RSS.
    pub fn set_movement(&self, pid: u32, movement: Movement) {
        self.update(pid, |process| process.movement = movement);
    }

    /// Replaces the findings of a process, unless that has been removed meanwhile.
    pub fn set_brief(&self, pid: u32, brief: Brief) {
        if let Some(process) = lock(&self.processes).get_mut(&pid) {
            Arc::make_mut(process).brief = Some(Arc::new(brief));
        }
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

    pub(super) fn window(&self, pid: u32) -> Option<Arc<Recording>> {
        lock(&self.processes).get(&pid)?.window.clone()
    }

    pub(super) fn processes(&self) -> Vec<Arc<PublishedProcess>> {
        lock(&self.processes).values().cloned().collect()
    }

    pub(super) fn destinations(&self) -> Vec<Counters> {
        self.pusher.counters()
    }
}
