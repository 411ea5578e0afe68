//! Takes one snapshot and one dump, each when its conditions are first met, without ever holding up the recording.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use memsampler_facts::runtime::Collection;
use memsampler_facts::units::size;
use memsampler_process::Process;
use memsampler_runtimes::heap::Control;

use super::conditions::{Conditions, TriggerOptions};
use super::dump::Destination;
use super::worker::{Action, TriggerEvent, Worker};

/// The triggers of one process. With no conditions it does nothing.
pub(crate) struct Triggers {
    worker: Worker,
    armed: Vec<(Action, Conditions)>,
    due: VecDeque<(Action, Conditions)>,
    running: Option<(Action, JoinHandle<()>)>,
    outcomes: Receiver<TriggerEvent>,
    rss: u64,
    /// The collections that the snapshot forced, which must not trigger a dump.
    forced: Vec<u32>,
}

impl Triggers {
    /// Arms the triggers, and fails at once if a dump would have nowhere to go. `force` skips the checks of memory, and
    /// `control` lets the signal handler suspend the triggers.
    pub fn new(process: Arc<Process>, options: &TriggerOptions, force: bool, control: Control) -> Result<Self> {
        let (events, outcomes) = mpsc::channel();
        let worker = Worker { process, options: options.clone(), force, control, events };
        let mut armed = Vec::new();
        if let Some(conditions) = &options.dump_when {
            Destination::find(&worker.process, options.dump_to.as_deref())?;
            worker
                .say(format!("waiting for {conditions} to write a dump, which stops the process until it is written"));
            armed.push((Action::Dump, conditions.clone()));
        }
        if let Some(conditions) = &options.snapshot_when {
            worker.say(format!("waiting for {conditions} to take a snapshot, which forces blocking GCs"));
            armed.push((Action::Snapshot, conditions.clone()));
        }
        Ok(Self { worker, armed, due: VecDeque::new(), running: None, outcomes, rss: 0, forced: Vec::new() })
    }

    /// Takes a collection that has just ended.
    pub fn add_collection(&mut self, collection: &Collection) {
        let may_be_ours = self.is_taking_snapshot() && collection.reason == "induced";
        if !may_be_ours && !self.forced.contains(&collection.index) {
            self.test(Some(collection));
        }
    }

    /// Takes a reading of the resident bytes.
    pub fn add_rss(&mut self, bytes: u64) {
        // During a snapshot the RSS includes its buffer, which must not count as the program's growth.
        if !self.is_taking_snapshot() {
            self.rss = bytes;
            self.test(None);
        }
    }

    fn is_taking_snapshot(&self) -> bool {
        matches!(self.running, Some((Action::Snapshot, _)))
    }

    fn test(&mut self, collection: Option<&Collection>) {
        let rss = self.rss;
        for (action, conditions) in self.armed.extract_if(.., |(_, conditions)| conditions.are_met(rss, collection)) {
            let cause = collection.map_or_else(
                || format!("an RSS of {}", size(rss)),
                |gc| format!("GC {} (gen {}, {} survived)", gc.index, gc.generation, size(gc.promoted)),
            );
            self.worker.say(format!("{cause} meets {conditions}, so the {} follows", action.name()));
            self.due.push_back((action, conditions));
        }
        self.start_next();
    }

    /// Starts the next action that is due. Only one runs at a time, since the runtime serves one command at a time.
    fn start_next(&mut self) {
        if let Some((action, conditions)) = self.running.is_none().then(|| self.due.pop_front()).flatten() {
            let worker = self.worker.clone();
            match std::thread::Builder::new().name("heap".into()).spawn(move || worker.run(action, &conditions)) {
                Ok(thread) => self.running = Some((action, thread)),
                Err(error) => self.worker.warn(action, &format!("cannot start a thread: {error}; raise `ulimit -u`")),
            }
        }
    }

    /// What has happened since the last call. It never waits.
    pub fn poll(&mut self) -> Vec<TriggerEvent> {
        let ended = self.running.take_if(|(_, thread)| thread.is_finished());
        if let Some((action, Err(_))) = ended.map(|(action, thread)| (action, thread.join())) {
            self.worker.warn(action, "memsampler failed; please report this");
        }
        let outcomes: Vec<TriggerEvent> = self.outcomes.try_iter().collect();
        for outcome in &outcomes {
            if let TriggerEvent::Snapshot(snapshot) = outcome {
                self.forced.clone_from(&snapshot.collections);
            }
        }
        self.start_next();
        outcomes
    }

    /// Waits for the actions that were triggered, and warns about those that never were. Other sessions with the
    /// runtime should end after this.
    pub fn finish(mut self) -> Vec<TriggerEvent> {
        for (action, conditions) in std::mem::take(&mut self.armed) {
            self.worker.warn(action, &format!("{conditions} was never met; record for longer, or ask for less"));
        }
        let mut outcomes = self.poll();
        while self.running.is_some() || !self.due.is_empty() {
            // A snapshot of a stopped process would keep the recording from ending, so it is cancelled. A dump is not,
            // because dumping stops the process on purpose.
            if self.is_taking_snapshot() && self.worker.process.status().is_ok_and(|status| status.stopped) {
                self.worker.control.cancel();
            }
            std::thread::sleep(Duration::from_millis(10));
            outcomes.extend(self.poll());
        }
        outcomes.extend(self.outcomes.try_iter());
        outcomes
    }
}

impl Drop for Triggers {
    fn drop(&mut self) {
        if self.running.is_some() {
            self.worker.control.suspend();
        }
    }
}
