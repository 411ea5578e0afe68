//! Recordings with every metric, random lifetimes, one steady leak and names that try to be markup.

use memsampler_facts::SECOND;
use memsampler_recording::schema::*;
use memsampler_recording::{Chunk, Writer, notes};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::MIB;

/// `web/test/kinds.js` looks for this.
const HOSTILE: &str = "</script><img src=x onerror=alert(1)><!--\"'&amp;;\n\x1b[2J\u{202e}";
const RANDOM_STACKS: std::ops::Range<u32> = 6..10;
const LEAKING_STACK: u32 = 5;
const OLDER_STACK: u32 = 10;
const GC_HEAP: u64 = 4096;
const LIVE: [Metric; 4] = [Metric::Reserved, Metric::Committed, Metric::Resident, Metric::MallocLive];
const CUMULATIVE: [Metric; 4] = [Metric::MallocTotal, Metric::GcAlloc, Metric::Cpu, Metric::Events];

#[derive(Clone, Copy)]
pub struct MadeUp {
    pub seconds: u32,
    pub seed: u8,
    /// Bytes a second, counted exactly. All else is sampled.
    pub leak: i64,
    pub has_ledgers: bool,
    /// The seconds from one census to the next.
    pub census_period: u32,
    pub has_looks: bool,
    pub has_collections: bool,
    pub is_snapshot: bool,
}

#[derive(Clone, Copy)]
struct Block {
    stack: u32,
    labels: u32,
    born: u32,
    bytes: i64,
}

fn changes(metric: Metric, blocks: &[Block]) -> Changes {
    let variance = |block: &Block| if block.stack == LEAKING_STACK { 0.0 } else { (block.bytes << 16) as f64 };
    Changes {
        metric: metric.into(),
        stacks: blocks.iter().map(|block| block.stack).collect(),
        label_sets: blocks.iter().map(|block| block.labels).collect(),
        born: blocks.iter().map(|block| block.born).collect(),
        values: blocks.iter().map(|block| block.bytes).collect(),
        milli_objects: blocks.iter().map(|block| block.bytes.signum() * 1000).collect(),
        samples: blocks.iter().map(|block| block.bytes.signum()).collect(),
        variances: blocks.iter().map(variance).collect(),
    }
}

fn definitions() -> Definitions {
    let frame = |kind: FrameKind, name: &str| Frame { kind: kind.into(), name: name.into(), ..Frame::default() };
    let frames = vec![
        frame(FrameKind::Managed, "Shop.Program.Main()"),
        Frame {
            file: format!("<b>{}", HOSTILE.replace('/', "")),
            line: 7,
            ..frame(FrameKind::Managed, &format!("Shop.Leak.{HOSTILE}"))
        },
        frame(FrameKind::Managed, "Shop.Tree.Walk()"),
        frame(FrameKind::Native, "malloc"),
        frame(FrameKind::Data, HOSTILE),
        frame(FrameKind::Note, notes::BEFORE_ATTACH),
    ];
    // Stack 4 is a recursion.
    let stacks = [(0, 1), (1, 2), (1, 3), (3, 3), (2, 4), (3, 4), (4, 4), (4, 5), (1, 4), (0, 6)];
    let (stack_callers, stack_frames) = stacks.into_iter().unzip();
    let labels = |name| LabelSet { labels: vec![Label::new("thread", name), Label::new(Label::SPAN, name)] };
    let label_sets = [HOSTILE, "worker"].map(labels).into();
    Definitions { frames, stack_callers, stack_frames, label_sets, ..Definitions::default() }
}

/// A span in the first half of a second, and an event.
fn own_events(time: u64) -> Vec<Event> {
    let provider = HOSTILE.into();
    let name = HOSTILE.into();
    let fields = vec![Label::new("note", HOSTILE)];
    let event = Event { time, provider, name, label_set: 1, fields, ..Event::default() };
    vec![Event { duration: Some(SECOND / 2), ..event.clone() }, event]
}

fn ledger(time: u64, bytes: i64) -> Ledger {
    let resident = (bytes + 50 * MIB) as u64;
    let holding = Holding { owner: Owner::MallocInUse.into(), resident, committed: resident, ..Holding::default() };
    let cgroup =
        CgroupState { path: HOSTILE.into(), usage: resident, limit: Some(200 << 20), ..CgroupState::default() };
    let gc_heap = Holding { owner: Owner::GcHeap.into(), resident: GC_HEAP, ..Holding::default() };
    let holdings = vec![holding, gc_heap];
    Ledger { process: 1, time, rss: resident + GC_HEAP, holdings, cgroup: Some(cgroup), ..Ledger::default() }
}

fn look(time: u64, bytes: i64) -> Contents {
    let row = Content {
        owner: Owner::MallocInUse.into(),
        type_name: HOSTILE.into(),
        bytes: bytes as u64,
        blocks: 1,
        root: Root::Global.into(),
        holder: vec![HOSTILE.into(); 2],
        ..Content::default()
    };
    Contents { process: 1, time, rows: vec![row], notes: vec![HOSTILE.into()], ..Contents::default() }
}

impl MadeUp {
    pub fn of_seconds(seconds: u32) -> Self {
        Self {
            seconds,
            seed: 1,
            leak: MIB,
            has_ledgers: true,
            census_period: 1,
            has_looks: false,
            has_collections: true,
            is_snapshot: false,
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut writer = Writer::new(Vec::new()).unwrap();
        self.opening().iter().chain(&self.body()).for_each(|chunk| writer.write(chunk).unwrap());
        std::mem::take(writer.output())
    }

    fn opening(&self) -> [Chunk; 5] {
        let text = || HOSTILE.to_owned();
        let labels = vec![Label::new(HOSTILE, HOSTILE)];
        let imported_from = if self.has_ledgers || self.is_snapshot { "" } else { "nettrace" }.to_owned();
        let header =
            Header { host: text(), cpu_period: 1, is_snapshot: self.is_snapshot, imported_from, ..Header::default() };
        let process =
            Process { id: 1, comm: text(), runtime: text(), settings: labels.clone(), labels, ..Process::default() };
        let watched = self.has_ledgers.then(|| Event { name: Event::MALLOC_WATCHED.into(), ..Event::default() });
        [
            Chunk::Header(header),
            Chunk::Process(process),
            Chunk::Definitions(definitions()),
            Chunk::Quality(Quality { process: 1, lost_stacks: 3, warnings: vec![text()], ..Quality::default() }),
            Chunk::Timeline(Timeline { process: 1, events: watched.into_iter().collect(), ..Timeline::default() }),
        ]
    }

    fn body(&self) -> Vec<Chunk> {
        let mut generator = TestRng::from_seed(RngAlgorithm::ChaCha, &[self.seed; 32]);
        let mut random = |range: std::ops::Range<u32>| range.start + generator.next_u32() % range.len() as u32;
        // Large enough for the peak to be early, and for sums to need more than 32 bits.
        let spike = Block { stack: 9, labels: 2, born: 3, bytes: 1 << 40 };
        let mut chunks = Vec::new();
        let mut live = Vec::new();
        for second in 1..=if self.is_snapshot { 1 } else { self.seconds } {
            let end = u64::from(second) * SECOND;
            let leaked = Block { stack: LEAKING_STACK, labels: 1, born: second, bytes: self.leak };
            // The first are from before the attach.
            let born = if second == 1 { 0 } else { second };
            let mut block =
                |_| Block { stack: random(RANDOM_STACKS), labels: random(1..3), born, bytes: random(1..99_999).into() };
            let mut new: Vec<Block> = (0..4).map(&mut block).collect();
            live.extend(new.clone());
            let mut gone: Vec<Block> =
                (0..3).map(|_| live.swap_remove(random(0..live.len() as u32) as usize)).collect();
            new.push(leaked);
            if self.is_snapshot || second % (self.seconds / 3) == 0 {
                let retained = Some(changes(Metric::GcLive, &new));
                chunks.push(Chunk::HeapSnapshot(HeapSnapshot {
                    process: 1,
                    time: end,
                    retained,
                    ..Default::default()
                }));
            }
            if self.is_snapshot {
                break;
            }
            new.extend((second == 3).then_some(spike));
            gone.extend((second == 4).then_some(spike));
            let both: Vec<Block> =
                gone.iter().map(|old| Block { bytes: -old.bytes, ..*old }).chain(new.clone()).collect();
            let mut all = vec![changes(Metric::GcAlloc, &new)];
            if self.has_ledgers {
                all = LIVE.map(|metric| changes(metric, &both)).into();
                all.extend(CUMULATIVE.map(|metric| changes(metric, &new)));
                all.extend((second <= 3).then(|| changes(Metric::MallocPeak, &both)));
                let older = Block { stack: OLDER_STACK, labels: 0, born: 0, bytes: 50 * MIB };
                all.extend((second == 1).then(|| changes(Metric::Resident, &[older])));
            }
            let leaked = self.leak * i64::from(second);
            if self.has_ledgers && (second == 1 || second % self.census_period == 0) {
                chunks.push(Chunk::Ledger(ledger(end, leaked)));
            }
            if self.has_looks && second % 10 == 0 {
                chunks.push(Chunk::Contents(look(end, leaked)));
            }
            let peak_time = (second <= 3).then_some(end - 1);
            chunks.push(Chunk::Interval(Interval { process: 1, start: end - SECOND, end, changes: all, peak_time }));
            let sizes = [1, 2, 10 + u64::from(second), 4, 1].map(|size| size << 20).into();
            let gc =
                Collection { start: end - 9, end: end - 1, generation: second % 3, sizes, ..Collection::default() };
            let collections = self.has_collections.then_some(gc).into_iter().collect();
            let events = own_events(end - SECOND);
            chunks.push(Chunk::Timeline(Timeline { process: 1, collections, events, ..Timeline::default() }));
        }
        let length = if self.is_snapshot { 1 } else { self.seconds };
        chunks.push(Chunk::End(End { time: u64::from(length) * SECOND }));
        chunks
    }
}
