//! Builds recordings for tests, with no process behind them.

use memsampler_facts::{FrameKind, SECOND};
use memsampler_recording::schema::{
    Birth, Changes, Collection, Content, Contents, Definitions, Event, Frame, GcState, Interval, Label, LabelSet,
    Ledger, MallocState, Module, Root,
};
use memsampler_recording::{ProcessRecord, Recording};
use rustc_hash::FxHashMap;

use crate::findings::{self, Assessment, Finding, Kind, Verdict};
use crate::query::Query;
use crate::view::View;

pub(crate) use memsampler_recording::schema::{Metric, Owner};

/// The length of every recording, which is enough for high confidence.
const SECONDS: i64 = 80;

/// A recording of one process, with a ledger and an interval for each second. It starts out idle and healthy.
///
/// A stack is written leaf first. `file!function` is a native frame, and any other name is a managed one.
#[derive(Clone)]
pub(crate) struct Synthetic {
    pub(crate) recording: Recording,
    /// The number of each stack, by its caller and the name of its leaf.
    stacks: FxHashMap<(u32, String), u32>,
}

/// Adds `bytes` to what `owner` has, and to RSS.
pub(crate) fn hold(ledger: &mut Ledger, owner: Owner, bytes: i64) {
    let mut holding = ledger.holding(owner);
    let sizes = [&mut holding.reserved, &mut holding.committed, &mut holding.resident, &mut holding.proportional];
    for size in sizes.into_iter().chain([&mut ledger.rss]) {
        *size += bytes as u64;
    }
    ledger.holdings.retain(|other| other.owner != holding.owner);
    ledger.holdings.push(holding);
}

fn content(owner: Owner, holder: &[&str]) -> Content {
    Content {
        owner: owner.into(),
        type_name: holder.last().unwrap_or(&"binary").to_string(),
        root: if holder.is_empty() { Root::Garbage } else { Root::Global }.into(),
        holder: holder.iter().map(|step| step.to_string()).collect(),
        ..Content::default()
    }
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

    pub(crate) fn record(&mut self) -> &mut ProcessRecord {
        self.recording.processes.get_mut(&0).unwrap()
    }

    pub(crate) fn stack(&mut self, names: &[&str]) -> u32 {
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
        let sampled = self.samples(Metric::MallocLive, stack, |_| rate).samples(Metric::MallocTotal, stack, |_| rate);
        sampled.grows(Owner::MallocInUse, rate)
    }

    /// Makes `stack` allocate 1 MiB a second, and free each batch of `length` seconds but for its first `lost` seconds.
    pub(crate) fn batches(mut self, stack: &[&str], length: i64, lost: i64) -> Self {
        const MIB: i64 = 1 << 20;
        let id = self.stack(stack);
        for end in (length + 1..=SECONDS).step_by(length as usize) {
            let born: Vec<u32> = (end - length + lost..end).map(|second| second as u32).collect();
            let stacks = vec![id; born.len()];
            let values = vec![-MIB; born.len()];
            let freed = Changes { metric: Metric::MallocLive.into(), stacks, born, values, ..Changes::default() };
            self.record().intervals[end as usize - 1].changes.push(freed);
        }
        let live = |second: i64| second - (second - 1).max(0) / length * (length - lost);
        self.samples(Metric::MallocLive, stack, |_| MIB)
            .census(|ledger, second| hold(ledger, Owner::MallocInUse, live(second) * MIB))
    }

    /// Gives each ledger a runtime's heap, whose resident size is its committed or else its used bytes.
    pub(crate) fn gc_heap(self, change: impl Fn(&mut GcState, i64)) -> Self {
        self.census(|ledger, second| {
            let mut heap = GcState::default();
            change(&mut heap, second);
            heap.used = heap.used.max(heap.live.unwrap_or(0));
            hold(ledger, Owner::GcHeap, heap.committed.max(heap.used) as i64);
            ledger.gc_heaps = vec![heap];
        })
    }

    /// Adds a row to a look every ten seconds.
    fn looks(mut self, row: Content, stack: Option<&[&str]>, bytes: impl Fn(i64) -> i64) -> Self {
        let stack = stack.map(|stack| self.stack(stack));
        let looks = &mut self.record().contents;
        looks.resize(
            SECONDS as usize / 10 + 1,
            Contents { knows_garbage: true, knows_lost: true, ..Contents::default() },
        );
        for (second, look) in (0..).step_by(10).zip(looks) {
            let bytes = bytes(second) as u64;
            let births = Vec::from_iter(stack.map(|stack| Birth { stack, bytes, samples: 100, is_doubtful: false }));
            look.time = time(second);
            look.rows.push(Content { bytes, blocks: bytes / 100, births, ..row.clone() });
        }
        self
    }

    /// Has the looks find native blocks along `holder`, which starts at a global, or behind dead objects if it is empty.
    pub(crate) fn held(self, holder: &[&str], stack: Option<&[&str]>, bytes: impl Fn(i64) -> i64) -> Self {
        self.looks(content(Owner::MallocInUse, holder), stack, bytes)
    }

    /// The same for a runtime's objects.
    pub(crate) fn objects(self, holder: &[&str], bytes: impl Fn(i64) -> i64) -> Self {
        self.looks(Content { is_managed: true, ..content(Owner::GcHeap, holder) }, None, bytes)
    }

    /// Has the looks find native blocks that nothing points to.
    pub(crate) fn lost(self, stack: Option<&[&str]>, bytes: impl Fn(i64) -> i64) -> Self {
        self.looks(Content { root: Root::Lost.into(), ..content(Owner::MallocInUse, &[]) }, stack, bytes)
    }

    /// The same process as `explain` sees it at the end.
    pub(crate) fn one_look(&self) -> Self {
        let mut copy = self.clone();
        copy.recording.header.is_snapshot = true;
        copy.recording.duration = 0;
        let record = copy.record();
        record.intervals.clear();
        record.timeline = Default::default();
        record.ledgers = Vec::from_iter(record.ledgers.pop().map(|last| Ledger { time: 0, ..last }));
        record.contents = Vec::from_iter(record.contents.pop().map(|last| Contents { time: 0, ..last }));
        copy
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

    /// Watches malloc again from that second.
    pub(crate) fn watched_from(mut self, second: i64) -> Self {
        let event = Event { time: time(second), name: Event::MALLOC_WATCHED.into(), ..Event::default() };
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

    pub(crate) fn with_view<T>(&self, read: impl FnOnce(&View<'_>) -> T) -> T {
        read(&View::new(&self.recording, &Query::default()).unwrap())
    }

    pub(crate) fn assess(&self) -> Assessment {
        self.with_view(findings::assess)
    }

    pub(crate) fn findings(&self) -> Vec<Finding> {
        self.assess().findings
    }

    /// Checks that the verdict is `healthy`, with nothing more to do.
    #[track_caller]
    pub(crate) fn expect_healthy(&self) {
        let assessment = self.assess();
        assert_eq!(assessment.verdict, Verdict::Healthy, "{} {:?}", assessment.headline, self.kinds());
        assert!(assessment.next_steps.is_empty());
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
        assert_eq!(finding.blamed(&self.recording.tables), culprit);
        finding
    }
}
