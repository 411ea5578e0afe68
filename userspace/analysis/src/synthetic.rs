//! Builds recordings for tests, with no process behind them.

use memsampler_facts::{FrameKind, SECOND};
use memsampler_recording::schema::{
    Changes, Collection, Definitions, Event, Frame, Interval, Label, LabelSet, Ledger, MallocState, Module,
};
use memsampler_recording::{ProcessRecord, Recording};
use rustc_hash::FxHashMap;

use crate::findings::{self, Finding, Kind};
use crate::query::Query;
use crate::view::View;

pub(crate) use memsampler_recording::schema::{Metric, Owner};

/// The length of every recording, which is enough for high confidence.
const SECONDS: i64 = 80;

/// A recording of one process, with a ledger and an interval for each second. It starts out idle and healthy.
///
/// A stack is written leaf first. `file!function` is a native frame, and any other name is a managed one.
pub(crate) struct Synthetic {
    recording: Recording,
    /// The number of each stack, by its caller and the name of its leaf.
    stacks: FxHashMap<(u32, String), u32>,
}

/// Adds `bytes` to what `owner` has, and to RSS.
pub(crate) fn hold(ledger: &mut Ledger, owner: Owner, bytes: i64) {
    let mut holding = ledger.holding(owner);
    for size in [&mut holding.reserved, &mut holding.committed, &mut holding.resident, &mut ledger.rss] {
        *size += bytes as u64;
    }
    ledger.holdings.retain(|other| other.owner != holding.owner);
    ledger.holdings.push(holding);
}

fn time(second: i64) -> u64 {
    second as u64 * SECOND
}

impl Synthetic {
    pub(crate) fn new(runtime: &str) -> Self {
        let mut record = ProcessRecord::default();
        record.process.runtime = runtime.into();
        record.timeline.events.push(Event { name: Event::MALLOC_WATCHED.into(), ..Event::default() });
        let ledger = |second| Ledger { time: time(second), malloc: Some(MallocState::default()), ..Ledger::default() };
        record.ledgers = (0..=SECONDS).map(ledger).collect();
        let interval = |second| Interval { start: time(second - 1), end: time(second), ..Interval::default() };
        record.intervals = (1..=SECONDS).map(interval).collect();
        let recording = Recording { processes: [(0, record)].into(), duration: time(SECONDS), ..Recording::default() };
        Self { recording, stacks: FxHashMap::default() }
    }

    fn record(&mut self) -> &mut ProcessRecord {
        self.recording.processes.get_mut(&0).unwrap()
    }

    fn stack(&mut self, names: &[&str]) -> u32 {
        let mut stack = 0;
        for name in names.iter().rev() {
            let key = (stack, name.to_string());
            if let Some(&known) = self.stacks.get(&key) {
                stack = known;
                continue;
            }
            let tables = &mut self.recording.tables;
            let mut new = Definitions::default();
            let mut frame = Frame { kind: FrameKind::Managed.into(), name: (*name).into(), ..Frame::default() };
            if let Some((file, function)) = name.split_once('!') {
                new.modules.push(Module { path: format!("/app/{file}"), ..Module::default() });
                let module = tables.modules().len() as u32 + 1;
                frame = Frame { kind: FrameKind::Native.into(), name: function.into(), module, ..Frame::default() };
            }
            new.frames.push(frame);
            new.stack_callers.push(stack);
            new.stack_frames.push(tables.frames().len() as u32 + 1);
            tables.extend(new).unwrap();
            stack = self.stacks.len() as u32 + 1;
            self.stacks.insert(key, stack);
        }
        stack
    }

    /// Changes the ledger of each second.
    pub(crate) fn census(mut self, change: impl Fn(&mut Ledger, i64)) -> Self {
        for (second, ledger) in (0..).zip(&mut self.record().ledgers) {
            change(ledger, second);
        }
        self
    }

    /// Makes `owner` grow by `rate` bytes a second.
    pub(crate) fn grows(self, owner: Owner, rate: i64) -> Self {
        self.census(|ledger, second| hold(ledger, owner, second * rate))
    }

    /// Charges `stack` with a change in each second.
    pub(crate) fn samples(self, metric: Metric, stack: &[&str], change: impl Fn(i64) -> i64) -> Self {
        self.labelled_samples(metric, stack, 0, change)
    }

    fn labelled_samples(mut self, metric: Metric, stack: &[&str], labels: u32, change: impl Fn(i64) -> i64) -> Self {
        let stack = self.stack(stack);
        for (second, interval) in (1..).zip(&mut self.record().intervals) {
            interval.changes.push(Changes {
                metric: metric.into(),
                stacks: vec![stack],
                label_sets: vec![labels],
                born: vec![second as u32],
                values: vec![change(second)],
                ..Changes::default()
            });
        }
        self
    }

    /// Makes `stack` leak `rate` bytes a second from malloc, in both the samples and the ledger.
    pub(crate) fn leaks(self, stack: &[&str], rate: i64) -> Self {
        self.samples(Metric::MallocLive, stack, |_| rate).grows(Owner::MallocInUse, rate)
    }

    /// Makes `stack` the first to touch `rate` bytes of `owner`'s pages a second.
    pub(crate) fn pages(mut self, owner: Owner, stack: &[&str], rate: i64) -> Self {
        let label_sets = vec![LabelSet { labels: vec![Label::new("owner", owner.label())] }];
        self.recording.tables.extend(Definitions { label_sets, ..Definitions::default() }).unwrap();
        let labels = self.recording.tables.label_sets().len() as u32;
        self.labelled_samples(Metric::Resident, stack, labels, |_| rate)
    }

    /// Stops watching malloc at that second.
    pub(crate) fn unwatched_from(mut self, second: i64) -> Self {
        let event = Event { time: time(second), name: Event::MALLOC_UNWATCHED.into(), ..Event::default() };
        self.record().timeline.events.push(event);
        self
    }

    /// Follows the collections, and adds one at each of `seconds`. It is full and compacting until `change` says
    /// otherwise.
    pub(crate) fn collections(mut self, seconds: &[i64], change: impl Fn(&mut Collection, i64)) -> Self {
        self.record().process.has_gc_events = true;
        for &second in seconds {
            let mut gc = Collection {
                end: time(second),
                generation: 2,
                compacting: true,
                sizes: vec![0; 5],
                fragmentation: vec![0; 5],
                ..Collection::default()
            };
            change(&mut gc, second);
            self.record().timeline.collections.push(gc);
        }
        self
    }

    /// Finds the finalizer thread asleep in `stack` at each of `seconds`, or idle if the stack is empty.
    pub(crate) fn finalizer_seen(mut self, stack: &[&str], seconds: &[i64]) -> Self {
        let stack = self.stack(stack);
        for &second in seconds {
            let fields = vec![Label { number: Some(1), ..Label::new("asleep", "") }];
            let name = Event::FINALIZER_SEEN.into();
            self.record().timeline.events.push(Event { time: time(second), name, stack, fields, ..Event::default() });
        }
        self
    }

    pub(crate) fn findings(&self) -> Vec<Finding> {
        findings::findings(&View::new(&self.recording, &Query::default()).unwrap())
    }

    pub(crate) fn kinds(&self) -> Vec<Kind> {
        self.findings().iter().map(|finding| finding.kind).collect()
    }

    /// Checks that this is the only finding, and returns it.
    #[track_caller]
    pub(crate) fn expect(&self, kind: Kind, bytes: i64, culprit: Option<&str>) -> Finding {
        assert_eq!(self.kinds(), [kind]);
        let finding = self.findings().remove(0);
        assert_eq!(finding.bytes, bytes);
        assert_eq!(finding.culprit.as_ref().map(|group| group.culprit(&self.recording.tables)), culprit);
        finding
    }
}
