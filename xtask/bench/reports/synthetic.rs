//! A made-up recording of a large and busy .NET service.

use std::collections::HashMap;

use memsampler_facts::SECOND;
use memsampler_recording::schema::*;
use memsampler_recording::{Chunk, Writer};

/// What one sample stands for.
const WEIGHT: i64 = 64 << 10;
const THREADS: u32 = 8;
const TYPES: usize = 200;
/// Samples a second, beside those that stay.
const CHURN: usize = 250;
const GC_SAMPLES: usize = 100;
const PAGE_SAMPLES: usize = 20;
/// The frames that every request begins with.
const PIPELINE: usize = 12;

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % bound
    }

    /// Far more often a small number, as a few stacks do most of the work.
    fn skewed(&mut self, bound: usize) -> usize {
        (0..3).fold(bound, |bound, _| self.below(bound) + 1) - 1
    }
}

#[derive(Default)]
struct Program {
    definitions: Definitions,
    known: HashMap<(u32, u32), u32>,
    /// Those that end in malloc, and those that end in a type.
    native: Vec<u32>,
    managed: Vec<(u32, u32)>,
}

impl Program {
    fn frame(&mut self, frame: Frame) -> u32 {
        self.definitions.frames.push(frame);
        self.definitions.frames.len() as u32
    }

    fn call(&mut self, caller: u32, frame: u32) -> u32 {
        *self.known.entry((caller, frame)).or_insert_with(|| {
            self.definitions.stack_callers.push(caller);
            self.definitions.stack_frames.push(frame);
            self.definitions.stack_frames.len() as u32
        })
    }

    fn labels(&mut self, labels: Vec<Label>) -> u32 {
        self.definitions.label_sets.push(LabelSet { labels });
        self.definitions.label_sets.len() as u32
    }

    /// The same for the same size, so that two recordings are of one program. Stacks are about 30 frames deep.
    fn new(stacks: usize) -> Self {
        let mut program = Self::default();
        let mut random = Random(0);
        let files = ["/usr/lib/libc.so.6", "/usr/lib/libssl.so.3", "/usr/lib/libz.so.1", "/app/libcodec.so"];
        program.definitions.modules = files.map(|path| Module { path: path.into(), ..Module::default() }).into();
        for thread in 0..THREADS {
            program.labels(vec![Label::new("thread", format!("worker-{thread}"))]);
        }
        let named = |kind: FrameKind, name: String| Frame { kind: kind.into(), name, ..Frame::default() };
        let methods = (0..stacks / 5 + PIPELINE).map(|index| {
            let is_own = index >= PIPELINE && index % 3 == 0;
            let namespace = if is_own { "Shop.Orders" } else { "Microsoft.AspNetCore.Server" };
            let method =
                named(FrameKind::Managed, format!("{namespace}.Type{}.Method{index}(int, string)", index / 10));
            let source =
                Frame { file: format!("/src/Type{}.cs", index / 10), line: 10 + index as u32 % 300, ..method.clone() };
            program.frame(if is_own { source } else { method })
        });
        let methods: Vec<u32> = methods.collect();
        let natives = (0..30).map(|index| {
            let function = named(FrameKind::Native, format!("native_{index}"));
            program.frame(Frame { module: 2 + index % 3, offset: 4096 + u64::from(index), ..function })
        });
        let natives: Vec<u32> = natives.collect();
        let malloc = program.frame(Frame { module: 1, offset: 4096, ..named(FrameKind::Native, "malloc".into()) });
        let types = (0..TYPES).map(|index| {
            let name = format!("Shop.Orders.Item{index}");
            let labels = program.labels(vec![Label::new("type", &name), Label::new("heap", "small")]);
            (program.frame(named(FrameKind::Data, name)), labels)
        });
        let types: Vec<(u32, u32)> = types.collect();

        let mut branches = vec![methods[..PIPELINE].iter().fold(0, |caller, &frame| program.call(caller, frame))];
        while program.native.len() < stacks {
            let from = branches[random.below(branches.len())];
            let before = program.known.len();
            let depth = 1 + random.below(2);
            let branch = (0..depth).fold(from, |caller, _| program.call(caller, methods[random.below(methods.len())]));
            let library = program.call(branch, natives[random.below(natives.len())]);
            let leaf = program.call(library, malloc);
            if program.known.len() > before {
                branches.push(branch);
                program.native.push(leaf);
            }
        }
        for &branch in &branches[..stacks / 5] {
            let (frame, labels) = types[random.skewed(TYPES)];
            let stack = program.call(branch, frame);
            program.managed.push((stack, labels));
        }
        program
    }
}

/// A stack, its labels, the second of its birth, and 1 for a sample that comes or -1 for one that goes.
type Sample = (u32, u32, u32, i64);

fn changes<'a>(metric: Metric, samples: impl IntoIterator<Item = &'a Sample>) -> Changes {
    let mut changes = Changes { metric: metric.into(), ..Changes::default() };
    for &(stack, labels, born, sign) in samples {
        changes.stacks.push(stack);
        changes.label_sets.push(labels);
        changes.born.push(born);
        changes.values.push(sign * WEIGHT);
        changes.milli_objects.push(sign * WEIGHT * 1000 / 256);
        changes.samples.push(sign);
        changes.variances.push((sign * WEIGHT * (WEIGHT - 256)) as f64);
    }
    changes
}

fn ledger(time: u64, in_use: u64) -> Ledger {
    let owners = [(Owner::MallocInUse, in_use), (Owner::GcHeap, 400 << 20), (Owner::Files, 90 << 20)];
    let holding = |(owner, resident): (Owner, u64)| Holding {
        owner: owner.into(),
        resident,
        committed: resident,
        reserved: resident,
        ..Holding::default()
    };
    let rss = owners.iter().map(|owner| owner.1).sum();
    let holdings = owners.map(holding).into();
    Ledger { process: 1, time, rss, peak_rss: rss, holdings, malloc: Some(MallocState::default()), ..Ledger::default() }
}

/// The bytes of a recording in which this many distinct stacks each hold a block at the end. It also has churn, a leak,
/// managed allocations, pages, GCs and a ledger for each second. `seed` chooses the samples.
pub fn synthetic(stacks: usize, seconds: u64, seed: u64) -> Vec<u8> {
    let program = Program::new(stacks);
    let mut random = Random(seed);
    let mut writer = Writer::new(Vec::new()).unwrap();
    let mut write = |chunk| writer.write(&chunk).unwrap();
    write(Chunk::Header(Header { malloc_mode: "shim".into(), gc_alloc: "sampled".into(), ..Header::default() }));
    let comm = "shop".into();
    let runtime = ".NET 8.0.15".into();
    write(Chunk::Process(Process { id: 1, pid: 1234, comm, runtime, has_gc_events: true, ..Process::default() }));
    write(Chunk::Definitions(program.definitions));
    let watched = Event { name: Event::MALLOC_WATCHED.into(), ..Event::default() };
    write(Chunk::Timeline(Timeline { process: 1, events: vec![watched], ..Timeline::default() }));

    let (mut dying, mut in_use): (Vec<Sample>, u64) = (Vec::new(), 0);
    for second in 1..=seconds {
        let born = second as u32;
        let end = second * SECOND;
        let sample = |index: usize| (program.native[index], 1 + index as u32 % THREADS, born, 1);
        let share = |second: u64| stacks * second as usize / seconds as usize;
        let kept: Vec<Sample> = (share(second - 1)..share(second)).chain([stacks / 2]).map(sample).collect();
        let churn: Vec<Sample> = (0..CHURN).map(|_| sample(random.skewed(stacks))).collect();
        let pages: Vec<Sample> = (0..PAGE_SAMPLES).map(|_| sample(random.skewed(stacks))).collect();
        let objects = (0..GC_SAMPLES).map(|_| program.managed[random.skewed(program.managed.len())]);
        let objects: Vec<Sample> = objects.map(|(stack, labels)| (stack, labels, born, 1)).collect();
        let live = || kept.iter().chain(&churn).chain(&dying);
        let changes = vec![
            changes(Metric::MallocTotal, kept.iter().chain(&churn)),
            changes(Metric::MallocLive, live()),
            changes(Metric::MallocPeak, live()),
            changes(Metric::Resident, &pages),
            changes(Metric::GcAlloc, &objects),
        ];
        write(Chunk::Interval(Interval { process: 1, start: end - SECOND, end, changes, peak_time: Some(end) }));
        dying = churn.iter().map(|&(stack, labels, born, _)| (stack, labels, born, -1)).collect();
        in_use += kept.len() as u64 * WEIGHT as u64;
        write(Chunk::Ledger(ledger(end, in_use)));
        let generation = u32::from(second % 60 == 0) * 2;
        let sizes = vec![1 << 20, 8 << 20, 300 << 20, 80 << 20, 1 << 20];
        let gc = Collection {
            start: end - 2_000_000,
            end,
            index: born,
            generation,
            pause: 2_000_000,
            sizes,
            ..Collection::default()
        };
        write(Chunk::Timeline(Timeline { process: 1, collections: vec![gc], ..Timeline::default() }));
    }
    let samples = (stacks + seconds as usize * (1 + CHURN + GC_SAMPLES + PAGE_SAMPLES)) as u64;
    write(Chunk::Quality(Quality { process: 1, samples, ..Quality::default() }));
    write(Chunk::End(End { time: seconds * SECOND }));
    std::mem::take(writer.output())
}
