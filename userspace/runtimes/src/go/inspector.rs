//! Measures a Go program's heap for the census.

use memsampler_facts::AddrRange;
use memsampler_facts::heaps::{GcState, Setting, Space};
use memsampler_facts::ledger::Owner;
use memsampler_heapgraph::sink::{HeapSink, Walk};
use memsampler_process::{CachedMemory, FileId, TargetView};
use rustc_hash::FxHashSet;

use super::bookkeeping::Bookkeeping;
use super::goroutines::Goroutines;
use super::heap::PageHeap;
use super::module::Module;
use super::pacer::{Pace, Pacer};
use super::pointers::Bitmaps;
use super::span::Purpose;
use super::version::{TITLE, Version};
use super::walk::Walker;
use crate::api::elf::Elf;
use crate::api::heap::{HeapInspector, Measurement, Region};
use crate::api::search::Search;
use crate::api::words::{merged, writable_data};

const ATTEMPTS: usize = 2;

#[derive(Default)]
pub(super) struct GoInspector {
    /// The file and the address of the program's code, which change with an exec.
    program: Option<(FileId, u64)>,
    /// `None` if that is no Go program.
    version: Option<Version>,
    globals: Search<Globals>,
}

impl HeapInspector for GoInspector {
    fn measure(&mut self, target: &TargetView<'_>) -> Option<Measurement> {
        let code = target.mappings.iter().find(|mapping| mapping.executable && target.is_program(mapping))?;
        let program = Some((code.file, code.start));
        if self.program != program {
            let version = Elf::open(target.files, code).and_then(|binary| Version::of(&binary));
            *self = Self { program, version, ..Self::default() };
        }
        let version = self.version.as_ref()?;
        let globals = self.globals.get_or_try(|| Globals::find(target, &writable_data(target, code), version));
        let mut measurement = globals.map(|globals| globals.measure(target)).unwrap_or_default();
        if globals.is_none_or(|globals| globals.pacer.is_none()) {
            let release = version.0.as_deref().unwrap_or("before 1.18");
            measurement.unread =
                Some(format!("The heap of this build of Go {release} has a layout that is not known."));
        }
        Some(measurement)
    }

    fn walk(&mut self, target: &TargetView<'_>, sink: &mut dyn HeapSink) -> Walk {
        self.globals.get().map(|globals| globals.walk(target, sink)).unwrap_or_default()
    }
}

/// Where the runtime's variables are.
pub(super) struct Globals {
    module: Module,
    heap: PageHeap,
    goroutines: Goroutines,
    pacer: Option<Pacer>,
    bookkeeping: Bookkeeping,
    /// The number after `1.` in the release.
    minor: u32,
}

/// The sums of one pass over the spans.
#[derive(Default)]
struct SpanTotals {
    objects: u64,
    object_spans: u64,
    stacks: Vec<AddrRange>,
    collector: Vec<AddrRange>,
    bitmap_pages: FxHashSet<u64>,
}

impl Globals {
    /// Searches the program's writable `data`.
    pub fn find(target: &TargetView<'_>, data: &[AddrRange], version: &Version) -> Option<Self> {
        let module = Module::find(target.memory, data)?;
        let sections = module.zeroed_variables(target.memory);
        let heap = PageHeap::find(target.memory, &sections)?;
        let goroutines = Goroutines::find(target.memory, &module, &sections)?;
        let cached = TargetView { memory: &CachedMemory::new(target.memory, 64 << 20), ..*target };
        let minor = version.minor().unwrap_or(0);
        let bookkeeping = Bookkeeping::find(&cached, &module, &heap, &sections, minor);
        Some(Self { pacer: Pacer::find(&module, &sections), module, heap, goroutines, bookkeeping, minor })
    }

    pub fn measure(&self, target: &TargetView<'_>) -> Measurement {
        let mut totals = SpanTotals::default();
        let mut state = None;
        for _ in 0..ATTEMPTS {
            let before = self.pace(target);
            totals = self.sum_spans(target).unwrap_or_default();
            let paces = before.zip(self.pace(target));
            state = paces
                .filter(|(before, after)| totals.agrees_with(before, after))
                .map(|(_, pace)| self.state(target, &totals, &pace));
            if state.is_some() || self.pacer.is_none() {
                break;
            }
        }
        let arenas = self.heap.arenas(target.memory);
        let tables = self.bookkeeping.ranges(target, &self.heap, &arenas, totals.bitmap_pages.into_iter());
        let region = |ranges, owner, is_certain| Region { ranges: merged(ranges), owner, part: None, is_certain };
        let regions = vec![
            region(totals.stacks, Owner::ThreadStacks, true),
            region(totals.collector, Owner::GcBookkeeping, true),
            region(arenas, Owner::GcHeap, true),
            region(tables, Owner::GcBookkeeping, false),
        ];
        Measurement { regions, state, ..Measurement::default() }
    }

    pub fn walk(&self, target: &TargetView<'_>, sink: &mut dyn HeapSink) -> Walk {
        Walker::new(target, &self.module, &self.heap, self.bitmaps(target), sink).run(&self.goroutines)
    }

    /// Nothing in a bitmap shows that it is misread, so those of an unknown release are not used.
    fn bitmaps(&self, target: &TargetView<'_>) -> Bitmaps {
        let memory = &CachedMemory::new(target.memory, 64 << 20);
        match (self.minor, self.heap.layout.has_types, self.bookkeeping.arena_index) {
            (18..=19, false, Some(index)) => Bitmaps::InArenas { index, words_per_byte: 4 },
            (20..=21, false, Some(index)) => Bitmaps::InArenas { index, words_per_byte: 8 },
            (22..=26, true, _) => Bitmaps::InSpans {
                has_inline_marks: self.module.has_function(memory, "runtime.(*spanInlineMarkBits).init"),
            },
            _ => Bitmaps::Unknown,
        }
    }

    fn pace(&self, target: &TargetView<'_>) -> Option<Pace> {
        self.pacer.as_ref()?.read(target.memory)
    }

    fn sum_spans(&self, target: &TargetView<'_>) -> Option<SpanTotals> {
        let mut totals = SpanTotals::default();
        self.heap.for_each_span(target, |span| match span.purpose {
            Purpose::Objects => {
                totals.objects = totals.objects.saturating_add(span.used());
                totals.object_spans = totals.object_spans.saturating_add(span.size());
                totals.bitmap_pages.extend([span.used_bits, span.mark_bits].map(|bits| bits - bits % target.page_size));
            }
            Purpose::Stacks => totals.stacks.push(span.range),
            Purpose::Collector => totals.collector.push(span.range),
            Purpose::None => {}
        })?;
        totals.stacks = merged(totals.stacks);
        Some(totals)
    }

    fn state(&self, target: &TargetView<'_>, totals: &SpanTotals, pace: &Pace) -> GcState {
        let mut tasks = 0;
        let mut stacks_in_use = 0u64;
        let listing = self.goroutines.for_each(target.memory, |goroutine| {
            tasks += 1;
            stacks_in_use = stacks_in_use.saturating_add(goroutine.stack.end - goroutine.stack.start);
        });
        let stacks: u64 = totals.stacks.iter().map(|range| range.end - range.start).sum();
        let stacks_in_use = stacks_in_use.min(stacks);
        let collections = self.heap.collections(target.memory);
        let gaps = totals.object_spans - totals.objects;
        let goal = pace.percent.map(|_| pace.goal).into_iter().chain(pace.memory_limit).min();
        let space = |name: &str, used, free| Space { name: name.to_owned(), used, free, pinned: None };
        GcState {
            runtime: TITLE.to_owned(),
            collector: "mark and sweep".to_owned(),
            used: totals.objects,
            committed: totals.object_spans + pace.idle,
            limit: pace.memory_limit,
            live: collections.filter(|&count| count > 0).map(|_| pace.marked),
            collections,
            full_collections: collections,
            budget: goal.map(|goal| goal.saturating_sub(pace.marked)),
            gaps: Some(gaps),
            tasks: listing.map(|_| tasks),
            spaces: vec![
                space("in use", totals.objects, gaps),
                space("idle", 0, pace.idle),
                space("released", 0, pace.released),
                space("stacks", stacks_in_use, stacks - stacks_in_use),
            ],
            settings: settings(pace),
            ..GcState::default()
        }
    }
}

impl SpanTotals {
    /// Whether the spans add up to about what the runtime counted before and after they were read.
    fn agrees_with(&self, before: &Pace, after: &Pace) -> bool {
        let least = before.in_use.min(after.in_use);
        let most = before.in_use.max(after.in_use);
        self.object_spans > 0 && (least - least / 20..=most + most / 20).contains(&self.object_spans)
    }
}

fn settings(pace: &Pace) -> Vec<Setting> {
    let setting = |key: &str, value: Option<u64>| Setting {
        key: key.to_owned(),
        value: value.map_or("off".to_owned(), |value| value.to_string()),
    };
    vec![setting("GOGC", pace.percent.map(u64::from)), setting("GOMEMLIMIT", pace.memory_limit)]
}
