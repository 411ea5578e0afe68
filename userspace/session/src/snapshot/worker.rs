//! Takes a triggered snapshot or dump, on a thread of its own.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use anyhow::{Context, Result};
use memsampler_census::Census;
use memsampler_facts::ledger::Ledger;
use memsampler_facts::units::{plural, size, time};
use memsampler_process::{Process, now};
use memsampler_runtimes::heap::{self, Control, HeapReader, Snapshot};

use super::conditions::{Conditions, TriggerOptions};
use super::dump::Destination;
use super::plan::Plan;

/// What the triggers report.
#[derive(Debug)]
pub(crate) enum TriggerEvent {
    /// A line of progress for the user.
    Message(String),
    /// Something that the user asked for did not happen.
    Warning(String),
    /// The snapshot, for the recording.
    Snapshot(Box<Snapshot>),
}

/// What a trigger does. If both are due, the dump goes first, since a snapshot's collections change the heap.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Dump,
    Snapshot,
}

impl Action {
    pub fn name(self) -> &'static str {
        if self == Self::Dump { "dump" } else { "snapshot" }
    }
}

#[derive(Clone)]
pub(super) struct Worker {
    pub process: Arc<Process>,
    pub options: TriggerOptions,
    pub force: bool,
    pub control: Control,
    pub events: Sender<TriggerEvent>,
}

impl Worker {
    fn send(&self, outcome: TriggerEvent) {
        // The recording may have failed meanwhile.
        let _ = self.events.send(outcome);
    }

    pub fn say(&self, line: String) {
        self.send(TriggerEvent::Message(line));
    }

    pub fn warn(&self, action: Action, cause: &str) {
        self.send(TriggerEvent::Warning(format!("no {} of process {}: {cause}", action.name(), self.process.pid())));
    }

    pub fn run(&self, action: Action, conditions: &Conditions) {
        let attempt = || {
            let reader = heap::open(&self.process, &self.control)?;
            let reading = Census::new(self.process.clone()).take().context("cannot read its memory map")?;
            let ledger = reading.ledger(|_| Vec::new());
            match action {
                Action::Dump => self.dump(&*reader, &ledger),
                Action::Snapshot => self.snapshot(&*reader, &ledger, conditions),
            }
        };
        attempt().unwrap_or_else(|error| self.warn(action, &format!("{error:#}")));
    }

    fn snapshot(&self, reader: &dyn HeapReader, ledger: &Ledger, conditions: &Conditions) -> Result<()> {
        let plan = Plan::new(&self.process, ledger, None);
        if !self.force {
            plan.check("raise the limit, or add --force")?;
        }
        self.say(plan.notice(reader.forced_collections()));
        let snapshot = Snapshot { trigger: conditions.to_string(), ..reader.snapshot(plan.buffer, plan.graph_limit)? };
        let summary = summary(&snapshot);
        self.send(TriggerEvent::Snapshot(Box::new(snapshot)));
        self.say(format!("{summary}; to see it, use --metric gc-live"));
        Ok(())
    }

    fn dump(&self, reader: &dyn HeapReader, ledger: &Ledger) -> Result<()> {
        let destination = Destination::find(&self.process, self.options.dump_to.as_deref())?;
        if !self.force {
            destination.check(&self.process, ledger)?;
        }
        let start = now();
        reader.dump(&destination.path)?;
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
