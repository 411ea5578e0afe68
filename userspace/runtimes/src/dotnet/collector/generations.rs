//! Where the objects of each generation lie, at one moment between two collections.

use std::time::Duration;

use memsampler_facts::AddrRange;
use memsampler_process::{CachedMemory, TargetMemory, TargetView};

use super::tables::{GENERATIONS, Heap, OLDEST, Statistics, Tables};
use crate::api::words::{is_address, words_at};
use crate::dotnet::clr::words::Words;

/// A heap of 256 GB has this many regions of the smallest size.
const MAX_SEGMENTS: usize = 1 << 18;
const MAX_READ: u64 = 256 << 20;
/// The flag of a segment of frozen objects, which are no part of the heap and refer to nothing in it.
const FROZEN: u64 = 1;
const MAX_AWAITING_BYTES: u64 = 8 << 30;
const SWEEPING: u32 = 1;
const IDLE: u32 = 2;
const RETRY_PAUSE: Duration = Duration::from_millis(3);

/// How far the GC has come. If two of these are equal, no object has moved between them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// Of generations 0 to 2. A collection counts for the younger generations too.
    pub generations: [Statistics; OLDEST + 1],
    background_state: u32,
}

impl Progress {
    /// Gives `None` while a collection is moving objects.
    pub fn read(memory: &dyn TargetMemory, tables: &Tables) -> Option<Self> {
        let heap = *tables.heaps(memory)?.first()?;
        let [young, middle, old] = [0, 1, OLDEST].map(|number| tables.statistics(memory, &heap, number));
        let generations = [young?, middle?, old?];
        let is_sound = generations.is_sorted_by(|younger, older| younger.collections >= older.collections);
        let background_state = memory.u32_at(tables.background_state)?;
        (is_sound && memory.u32_at(tables.invalid_count)? == 0).then_some(Self { generations, background_state })
    }

    /// Whether a background collection is rebuilding the free lists, whose counters are too low meanwhile.
    pub fn is_sweeping(&self) -> bool {
        self.background_state == SWEEPING
    }

    pub fn is_background_idle(&self) -> bool {
        self.background_state == IDLE
    }
}

/// A run of objects, with the gaps between them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Extent {
    pub range: AddrRange,
    pub generation: usize,
}

/// One generation's bytes, in all heaps together.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Totals {
    /// The size of its extents.
    pub size: u64,
    pub gaps: u64,
    pub committed: u64,
}

impl Totals {
    pub fn used(&self) -> u64 {
        self.size.saturating_sub(self.gaps)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Generations {
    pub progress: Progress,
    pub heap_count: usize,
    /// In order of address.
    pub extents: Vec<Extent>,
    /// The address space of each segment or region.
    pub reserved: Vec<AddrRange>,
    pub totals: [Totals; GENERATIONS],
    pub budget: u64,
    /// The parts of the finalizer queues that point to dead objects.
    pub awaiting_finalizer: Vec<AddrRange>,
}

/// A `heap_segment`, which also describes a region.
struct Segment {
    address: u64,
    objects: AddrRange,
    committed: u64,
    reserved: u64,
    is_frozen: bool,
    next: u64,
}

impl Segment {
    fn read(memory: &dyn TargetMemory, address: u64) -> Option<Self> {
        let [allocated, committed, reserved, _used, first, flags, next] = words_at(memory, address)?;
        let is_sound = is_address(first)
            && is_address(reserved)
            && first.is_multiple_of(8)
            && (first..=reserved).contains(&allocated)
            && (first..=reserved).contains(&committed);
        let is_frozen = flags & FROZEN != 0;
        (is_sound || is_frozen).then_some(Self {
            address,
            objects: first..allocated,
            committed,
            reserved,
            is_frozen,
            next,
        })
    }
}

impl Generations {
    /// Reads until no collection interferes, at most `attempts` times.
    pub fn read(target: &TargetView<'_>, tables: &Tables, attempts: u32) -> Option<Self> {
        for _ in 1..attempts {
            let generations = Self::read_once(target.memory, tables);
            if generations.is_some() || target.running.is_none() {
                return generations;
            }
            std::thread::sleep(RETRY_PAUSE);
        }
        Self::read_once(target.memory, tables)
    }

    fn read_once(memory: &dyn TargetMemory, tables: &Tables) -> Option<Self> {
        let progress = Progress::read(memory, tables)?;
        let cached = CachedMemory::new(memory, MAX_READ);
        let heaps = tables.heaps(&cached)?;
        let mut all = Self { progress, heap_count: heaps.len(), ..Self::default() };
        for heap in &heaps {
            all.add_heap(&cached, tables, heap)?;
        }
        all.extents.sort_unstable_by_key(|extent| extent.range.start);
        let is_disjoint = all.extents.is_sorted_by(|one, next| one.range.end <= next.range.start);
        (is_disjoint && Progress::read(memory, tables)? == progress).then_some(all)
    }

    /// The generation that holds `address`.
    pub fn generation_of(&self, address: u64) -> Option<usize> {
        let index = self.extents.partition_point(|extent| extent.range.end <= address);
        self.extents.get(index).filter(|extent| extent.range.contains(&address)).map(|extent| extent.generation)
    }

    fn add_heap(&mut self, memory: &dyn TargetMemory, tables: &Tables, heap: &Heap) -> Option<()> {
        for number in 0..GENERATIONS {
            let generation = tables.generation(heap, number);
            let [listed, unlisted] = words_at(memory, generation + tables.free_space)?;
            // The GC lets one counter go below zero where the other makes up for it.
            let gaps = u64::try_from(listed.wrapping_add(unlisted) as i64).unwrap_or(0);
            self.totals[number].gaps = self.totals[number].gaps.saturating_add(gaps);
            if tables.has_regions() || number >= OLDEST {
                self.add_segments(memory, tables, heap, number)?;
            }
        }
        self.budget = self.budget.checked_add(tables.statistics(memory, heap, 0)?.budget)?;
        self.awaiting_finalizer.push(awaiting_finalizer(memory, heap)?);
        Some(())
    }

    fn add_segments(&mut self, memory: &dyn TargetMemory, tables: &Tables, heap: &Heap, number: usize) -> Option<()> {
        let ephemeral = memory.address_at(heap.ephemeral_segment, 0)?;
        let mut next = memory.address_at(tables.generation(heap, number), tables.first_segment)?;
        for _ in self.reserved.len()..MAX_SEGMENTS {
            let mut segment = Segment::read(memory, next)?;
            next = segment.next;
            if segment.address == ephemeral {
                // The segment's own field is brought up to date only by a collection.
                let bounds = segment.objects.start..=segment.reserved;
                segment.objects.end = memory.u64_at(heap.allocated).filter(|end| bounds.contains(end))?;
                self.add_ephemeral(memory, tables, heap, &segment, number)?;
            } else if !segment.is_frozen {
                self.add_extent(segment.objects.clone(), segment.committed, number);
            }
            if !segment.is_frozen {
                let start = if tables.has_regions() { segment.objects.start } else { segment.address };
                self.reserved.push(start..segment.reserved);
            }
            if next == 0 {
                return Some(());
            }
        }
        None
    }

    /// Adds the segment in which new objects are allocated.
    fn add_ephemeral(
        &mut self,
        memory: &dyn TargetMemory,
        tables: &Tables,
        heap: &Heap,
        segment: &Segment,
        number: usize,
    ) -> Option<()> {
        let AddrRange { start, end } = segment.objects;
        let Some(offset) = tables.generation_start else {
            self.add_extent(start..end, segment.committed, number);
            return Some(());
        };
        let middle = memory.address_at(tables.generation(heap, 1), offset)?;
        let young = memory.address_at(tables.generation(heap, 0), offset)?;
        [start, middle, young, end].is_sorted().then_some(())?;
        self.add_extent(start..middle, middle, OLDEST);
        self.add_extent(middle..young, young, 1);
        self.add_extent(young..end, segment.committed, 0);
        Some(())
    }

    fn add_extent(&mut self, range: AddrRange, committed_end: u64, generation: usize) {
        let totals = &mut self.totals[generation];
        totals.size = totals.size.saturating_add(range.end - range.start);
        totals.committed = totals.committed.saturating_add(committed_end.max(range.end) - range.start);
        if !range.is_empty() {
            self.extents.push(Extent { range, generation });
        }
    }
}

/// The queue is one array with a stretch for each generation, and then two for the dead: critical and ordinary.
fn awaiting_finalizer(memory: &dyn TargetMemory, heap: &Heap) -> Option<AddrRange> {
    let ends = words_at::<{ GENERATIONS + 2 }>(memory, memory.address_at(heap.finalizer_queue, 0)?)?;
    let dead = ends[GENERATIONS - 1]..ends[GENERATIONS + 1];
    let is_sound = ends.is_sorted() && is_address(dead.end) && dead.end - dead.start <= MAX_AWAITING_BYTES;
    is_sound.then_some(dead)
}
