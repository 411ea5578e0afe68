//! Walks the heap of a running process.
//!
//! Young objects move many times a second, and old ones hardly ever. So the old ones are read first, at leisure, except
//! those that refer to young ones. Those few, the young objects and the roots are then copied quickly between two
//! collections, so that all references to young objects are of the same moment.

use std::ops::ControlFlow;

use memsampler_facts::{AddrRange, RangeMap};
use memsampler_heapgraph::sink::{HeapSink, Walk};
use memsampler_process::{CachedMemory, TargetView};

use super::copy::HeapCopy;
use super::located::Located;
use super::objects::{Item, Parser};
use super::roots::{Sources, Values};
use crate::api::resident_memory::bytes_within;
use crate::api::words::merged;
use crate::dotnet::clr::type_names::TypeNames;
use crate::dotnet::collector::generations::{Generations, Progress};
use crate::dotnet::collector::tables::OLDEST;

/// The most that is read of types and metadata.
const MAX_TYPE_READ: u64 = 2 << 30;
/// With a pause between them, these attempts wait about three seconds for a collection to end.
const PATIENT_ATTEMPTS: u32 = 1000;
const COPY_ATTEMPTS: u32 = 5;
/// The copy may take this share of the heap, and at least this many bytes.
const COPY_SHARE: u64 = 6;
const SMALLEST_COPY: u64 = 32 << 20;
/// The most objects that are put off, and the most gaps that are read again.
const MAX_REVISITED: usize = 1 << 20;
/// The GC puts nothing into a smaller gap.
const SMALLEST_USEFUL_GAP: u64 = 48;
/// With more than this share of the heap unread, an object that no root leads to may be alive.
const TOLERATED_UNREAD: u64 = 1000;

const IN_COLLECTION: &str = "The heap of .NET was not read, because a collection was moving its objects.";
const YOUNG_MOVED: &str = "The GC of .NET moved young objects while they were read, so their figures are approximate.";
const NO_FIELDS: &str = "The static fields of .NET were not found, so what they hold is listed under handles.";

/// What the pass over the old generations leaves for the end.
#[derive(Default)]
struct Pending {
    /// The old objects that refer to newer ones.
    objects: Vec<AddrRange>,
    /// The gaps, which may be filled meanwhile: those of generation 2, and those among large and pinned objects.
    small_gaps: Vec<AddrRange>,
    large_gaps: Vec<AddrRange>,
}

/// All that is read between two collections.
struct Moment<'a> {
    progress: Progress,
    runs: Vec<AddrRange>,
    copy: HeapCopy<'a>,
    roots: Values,
}

struct Walker<'a> {
    target: &'a TargetView<'a>,
    located: &'a Located,
    /// The heap's address space, outside which only frozen objects lie.
    heap: Vec<AddrRange>,
    start: Generations,
    /// The runs of the old generations as the walk began.
    old: Vec<AddrRange>,
    pending: Pending,
}

pub(super) fn walk(target: &TargetView<'_>, located: &Located, heap: &[AddrRange], sink: &mut dyn HeapSink) -> Walk {
    let Some(start) = Generations::read(target, &located.tables, PATIENT_ATTEMPTS) else {
        let unread = heap.iter().map(|range| bytes_within(target.resident, range)).sum();
        return Walk { unread, is_torn: true, knows_garbage: false, notes: vec![IN_COLLECTION.to_owned()] };
    };
    let old = start.extents.iter().filter(|extent| extent.generation >= OLDEST).map(|extent| extent.range.clone());
    let heap = merged(heap.iter().chain(&start.reserved).cloned().collect());
    Walker { target, located, heap, old: old.collect(), start, pending: Pending::default() }.run(sink)
}

impl<'a> Walker<'a> {
    fn run(mut self, sink: &mut dyn HeapSink) -> Walk {
        let types = CachedMemory::new(self.target.memory, MAX_TYPE_READ);
        let names = TypeNames::new(self.located.modules.clone());
        let mut parser = Parser::new(&types, names, self.located.globals.free_type);
        let mut walk = Walk::default();
        let is_stopped = self.read_old(&mut parser, sink).is_break();
        let sources = Sources::find(&types, self.located, &mut parser.names);
        let (moment, mut is_coherent) = self.catch_moment(&sources);
        // Types that were loaded meanwhile would be missing from the first cache.
        let fresh = CachedMemory::new(self.target.memory, MAX_TYPE_READ);
        parser.type_memory = &fresh;
        sources.report(&moment.roots, &fresh, &mut parser.names, sink);
        let mut runs = moment.runs.iter();
        let is_whole =
            !is_stopped && runs.all(|run| parser.parse(&moment.copy, run.clone(), sink, report).is_continue());
        is_coherent &= moment.copy.is_whole || self.progress() == Some(moment.progress);

        walk.unread = runs.map(|run| run.end - run.start).fold(parser.unread, u64::saturating_add);
        walk.is_torn = moment.progress.generations[OLDEST].differs(&self.start.progress.generations[OLDEST]);
        walk.knows_garbage = is_whole
            && is_coherent
            && !walk.is_torn
            && sources.is_complete(&moment.roots, self.located.globals.version())
            && walk.unread <= self.heap_size() / TOLERATED_UNREAD;
        walk.notes.extend((!is_coherent).then(|| YOUNG_MOVED.to_owned()));
        walk.notes.extend((!sources.has_names()).then(|| NO_FIELDS.to_owned()));
        walk
    }

    fn heap_size(&self) -> u64 {
        self.start.extents.iter().map(|extent| extent.range.end - extent.range.start).sum()
    }

    fn progress(&self) -> Option<Progress> {
        Progress::read(self.target.memory, &self.located.tables)
    }

    fn read_old(&mut self, parser: &mut Parser<'_>, sink: &mut dyn HeapSink) -> ControlFlow<()> {
        let Self { old, heap, pending, start, .. } = self;
        let mut extents = start.extents.iter().filter(|extent| extent.generation >= OLDEST);
        let flow = extents.try_for_each(|extent| {
            let is_newer =
                |address: &u64| !extent.range.contains(address) && !contains(old, *address) && contains(heap, *address);
            let gaps = if extent.generation == OLDEST { &mut pending.small_gaps } else { &mut pending.large_gaps };
            parser.parse(self.target.memory, extent.range.clone(), sink, |sink, range, item| match item {
                Item::Gap if range.end - range.start >= SMALLEST_USEFUL_GAP && gaps.len() < MAX_REVISITED => {
                    gaps.push(range);
                }
                Item::Object { references, .. }
                    if references.iter().any(is_newer) && pending.objects.len() < MAX_REVISITED =>
                {
                    pending.objects.push(range);
                }
                item => report(sink, range, item),
            })
        });
        parser.unread += extents.map(|extent| extent.range.end - extent.range.start).sum::<u64>();
        flow
    }

    /// Also says whether no collection ran meanwhile.
    fn catch_moment(&self, sources: &Sources) -> (Moment<'a>, bool) {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let now = Generations::read(self.target, &self.located.tables, PATIENT_ATTEMPTS);
            let moment = self.read_moment(sources, now.as_ref().unwrap_or(&self.start));
            let is_coherent = self.progress() == Some(moment.progress);
            if is_coherent || now.is_none() || attempts == COPY_ATTEMPTS {
                return (moment, is_coherent);
            }
        }
    }

    fn read_moment(&self, sources: &Sources, now: &Generations) -> Moment<'a> {
        let max_bytes = (self.heap_size() / COPY_SHARE).max(SMALLEST_COPY);
        let roots = sources.read(self.target, now);
        let mut runs = self.runs_to_copy(now);
        let mut copy = HeapCopy::new(self.target.memory, &runs, max_bytes);
        // The copy may refer to objects that were allocated while it was made. One such object, as the new head of a
        // list, would make the whole list look dead.
        let later = self.target.running.and_then(|_| Generations::read(self.target, &self.located.tables, 1));
        if let Some(later) = later.filter(|later| later.progress == now.progress) {
            runs = self.runs_to_copy(&later);
            copy = HeapCopy::new(self.target.memory, &runs, max_bytes).with_words_of(copy);
        }
        // What fills these does not move, and they may be vast.
        runs.extend_from_slice(&self.pending.large_gaps);
        Moment { progress: now.progress, runs, copy, roots }
    }

    fn runs_to_copy(&self, now: &Generations) -> Vec<AddrRange> {
        let mut walked = RangeMap::default();
        for run in &self.old {
            walked.insert(run.clone(), ());
        }
        let mut runs = merged(self.pending.objects.clone());
        if now.progress.generations[1].differs(&self.start.progress.generations[1]) {
            runs.extend_from_slice(&self.pending.small_gaps);
        }
        // The youngest objects come last, since they matter least if the copy has no room for all.
        let mut extents: Vec<_> = now.extents.iter().collect();
        extents.sort_by_key(|extent| std::cmp::Reverse(extent.generation));
        runs.extend(extents.into_iter().flat_map(|extent| walked.gaps(&extent.range)));
        runs
    }
}

fn report(sink: &mut dyn HeapSink, range: AddrRange, item: Item<'_>) {
    if let Item::Object { type_id, references } = item {
        sink.object(range.start, range.end - range.start, type_id, references);
    }
}

/// `ranges` are in order.
fn contains(ranges: &[AddrRange], address: u64) -> bool {
    ranges.get(ranges.partition_point(|range| range.end <= address)).is_some_and(|range| range.start <= address)
}
