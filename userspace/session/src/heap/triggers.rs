//! Takes one snapshot and one dump, each when its conditions are first met, without ever holding up the recording.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use memsampler_census::Census;
use memsampler_facts::ledger::Ledger;
use memsampler_facts::runtime::Collection;
use memsampler_process::{Process, now};
use memsampler_runtimes::heap::{Control, Remote, Snapshot};
use memsampler_views::units::{plural, size, time};

use super::Conditions;
use super::dump::Destination;
use super::plan::Plan;

/// What to wait for.
#[derive(Debug, Clone, Default)]
pub struct TriggerOptions {
    /// When to take a snapshot.
    pub snapshot_when: Option<Conditions>,
    /// When to have the runtime write a dump.
    pub dump_when: Option<Conditions>,
    /// The dump's folder or file, as the target sees it.
    pub dump_to: Option<PathBuf>,
    /// Whether to go ahead even if the target may not have the memory for it.
    pub force: bool,
}

/// News from the triggers.
#[derive(Debug)]
pub enum Outcome {
    /// A line of progress for the user.
    Message(String),
    /// Something that the user asked for did not happen.
    Warning(String),
    /// The snapshot, for the recording.
    Snapshot(Box<Snapshot>),
}

/// A dump goes first, since a snapshot's collections change the heap.
#[derive(Clone, Copy, PartialEq)]
enum Action {
    Dump,
    Snapshot,
}

impl Action {
    fn name(self) -> &'static str {
        if self == Self::Dump { "dump" } else { "snapshot" }
    }
}

/// The triggers of one process. With no conditions it does nothing.
pub struct Triggers {
    worker: Worker,
    armed: Vec<(Action, Conditions)>,
    due: VecDeque<(Action, Conditions)>,
    running: Option<(Action, JoinHandle<()>)>,
    outcomes: Receiver<Outcome>,
    rss: u64,
    /// The collections that the snapshot forced, which must not call for a dump.
    forced: Vec<u32>,
}

impl Triggers {
    /// Fails now if a dump would have nowhere to go. `control` is how the signal handler suspends them.
    pub fn new(process: Arc<Process>, options: &TriggerOptions, control: Control) -> Result<Self> {
        let (news, outcomes) = mpsc::channel();
        let worker = Worker { process, options: options.clone(), control, news };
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
    pub fn collection(&mut self, collection: &Collection) {
        let may_be_ours = self.is_taking_snapshot() && collection.reason == "induced";
        if !may_be_ours && !self.forced.contains(&collection.index) {
            self.test(Some(collection));
        }
    }

    /// Takes a reading of the resident bytes.
    pub fn rss(&mut self, bytes: u64) {
        // A snapshot's buffer is not the program's growth.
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

    /// One at a time, since the runtime serves its commands that way.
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
    pub fn poll(&mut self) -> Vec<Outcome> {
        if self.running.as_ref().is_some_and(|(_, thread)| thread.is_finished()) {
            self.join();
        }
        let outcomes: Vec<Outcome> = self.outcomes.try_iter().collect();
        for outcome in &outcomes {
            if let Outcome::Snapshot(snapshot) = outcome {
                self.forced.clone_from(&snapshot.collections);
            }
        }
        self.start_next();
        outcomes
    }

    fn join(&mut self) {
        if let Some((action, Err(_))) = self.running.take().map(|(action, thread)| (action, thread.join())) {
            self.worker.warn(action, "memsampler failed; please report this");
        }
    }

    /// Waits for what has been triggered, and says what never was. Other sessions with the runtime should end after this.
    pub fn finish(&mut self) -> Vec<Outcome> {
        for (action, conditions) in std::mem::take(&mut self.armed) {
            self.worker.warn(action, &format!("{conditions} was never met; record for longer, or ask for less"));
        }
        while self.running.is_some() || !self.due.is_empty() {
            self.join();
            self.start_next();
        }
        self.poll()
    }
}

impl Drop for Triggers {
    fn drop(&mut self) {
        if self.running.is_some() {
            self.worker.control.suspend();
        }
    }
}

#[derive(Clone)]
struct Worker {
    process: Arc<Process>,
    options: TriggerOptions,
    control: Control,
    news: Sender<Outcome>,
}

impl Worker {
    fn send(&self, outcome: Outcome) {
        // The recording may have failed meanwhile.
        let _ = self.news.send(outcome);
    }

    fn say(&self, line: String) {
        self.send(Outcome::Message(line));
    }

    fn warn(&self, action: Action, cause: &str) {
        self.send(Outcome::Warning(format!("no {} of process {}: {cause}", action.name(), self.process.pid())));
    }

    fn run(&self, action: Action, conditions: &Conditions) {
        let attempt = || {
            let remote = Remote::connect(self.process.clone(), self.control.clone())?;
            let reading = Census::new(self.process.clone()).take().context("cannot read its memory map")?;
            let ledger = reading.ledger(|_| Vec::new());
            match action {
                Action::Dump => self.dump(&remote, &ledger),
                Action::Snapshot => self.snapshot(&remote, &ledger, conditions),
            }
        };
        attempt().unwrap_or_else(|error| self.warn(action, &format!("{error:#}")));
    }

    fn snapshot(&self, remote: &Remote, ledger: &Ledger, conditions: &Conditions) -> Result<()> {
        let plan = Plan::new(&self.process, ledger, None);
        if !self.options.force {
            plan.check("raise the limit, or add --force")?;
        }
        self.say(plan.notice(remote.forced_collections()));
        let snapshot = Snapshot { trigger: conditions.to_string(), ..remote.snapshot(plan.buffer, plan.own_room)? };
        let summary = summary(&snapshot);
        self.send(Outcome::Snapshot(Box::new(snapshot)));
        self.say(format!("{summary}; to see it, use --metric gc-live"));
        Ok(())
    }

    fn dump(&self, remote: &Remote, ledger: &Ledger) -> Result<()> {
        let destination = Destination::find(&self.process, self.options.dump_to.as_deref())?;
        if !self.options.force {
            destination.check(&self.process, ledger)?;
        }
        let start = now();
        remote.dump(&destination.path)?;
        let (path, bytes) = destination.written(&self.process).with_context(|| {
            format!("its runtime says that it wrote {}, but the file is not there", destination.path)
        })?;
        self.say(format!(
            "dump written to {path} ({}), which stopped the process for {}",
            size(bytes),
            time(now() - start)
        ));
        Ok(())
    }
}

pub(super) fn summary(snapshot: &Snapshot) -> String {
    let total = snapshot.retention.total();
    let pause = if snapshot.pause > 0 {
        format!(", which paused the process for {}", time(snapshot.pause))
    } else {
        String::new()
    };
    format!("snapshot taken of {} ({}){pause}", plural(total.objects, "object"), size(total.bytes))
}
