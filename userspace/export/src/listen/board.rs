//! What the server shows. Its lock is never held while a page is made.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use memsampler_process::lock;
use memsampler_recording::{ProcessRecord, Recording};
use memsampler_views::summary::{Diagnosis, Order, Summary};
use memsampler_views::{Query, View};

use crate::push::{Counters, Pusher};

/// The agent's own counts.
#[derive(Debug, Default, Clone)]
pub struct AgentState {
    /// Processes that are followed now.
    pub processes: u64,
    /// Processes that were ever attached to.
    pub attached: u64,
    /// Processes that could not be.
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

/// The latest of one process.
pub(super) struct Shown {
    pub(super) window: Arc<Recording>,
    history: Arc<Recording>,
    /// Shared with the next window, if that comes with the same history.
    findings: Arc<OnceLock<Vec<Diagnosis>>>,
}

impl Shown {
    pub(super) fn record(&self) -> Option<&ProcessRecord> {
        self.window.processes.values().next()
    }

    /// They cost nothing until someone asks.
    pub(super) fn findings(&self) -> &[Diagnosis] {
        self.findings.get_or_init(|| {
            let query = Query::default();
            let summary = View::new(&self.history, &query).map(|view| Summary::of(&view, Order::default(), 0));
            summary.map(|summary| summary.findings).unwrap_or_default()
        })
    }
}

/// The agent writes on it, and the server reads it.
pub struct Board {
    pusher: Arc<Pusher>,
    processes: Mutex<BTreeMap<u32, Arc<Shown>>>,
    agent: Mutex<(AgentState, Instant)>,
}

impl Board {
    /// It shows `pusher`'s counters too.
    pub fn new(pusher: Arc<Pusher>) -> Arc<Self> {
        Arc::new(Self {
            pusher,
            processes: Mutex::default(),
            agent: Mutex::new((AgentState::default(), Instant::now())),
        })
    }

    /// Replaces the last window of its process.
    pub fn publish(&self, window: Arc<Recording>) {
        self.publish_with(window.clone(), window);
    }

    /// The same, with a longer recording of the process to draw findings from.
    pub fn publish_with(&self, window: Arc<Recording>, history: Arc<Recording>) {
        let Some(pid) = window.processes.values().next().map(|record| record.process.pid) else { return };
        let unchanged = self.process(pid).filter(|last| Arc::ptr_eq(&last.history, &history));
        let findings = unchanged.map(|last| last.findings.clone()).unwrap_or_default();
        lock(&self.processes).insert(pid, Arc::new(Shown { window, history, findings }));
    }

    /// Forgets a process.
    pub fn remove(&self, pid: u32) {
        lock(&self.processes).remove(&pid);
    }

    /// Says that the agent's loop is turning.
    pub fn beat(&self, state: AgentState) {
        *lock(&self.agent) = (state, Instant::now());
    }

    /// With the time since the last beat.
    pub(super) fn agent(&self) -> (AgentState, Duration) {
        let agent = lock(&self.agent);
        (agent.0.clone(), agent.1.elapsed())
    }

    pub(super) fn process(&self, pid: u32) -> Option<Arc<Shown>> {
        lock(&self.processes).get(&pid).cloned()
    }

    pub(super) fn processes(&self) -> Vec<Arc<Shown>> {
        lock(&self.processes).values().cloned().collect()
    }

    pub(super) fn destinations(&self) -> Vec<Counters> {
        self.pusher.counters()
    }
}
