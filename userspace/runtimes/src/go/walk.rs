//! Reports a Go program's objects, goroutines and roots.
//!
//! The collector never moves an object, but the program runs meanwhile. A variable may come to point to a new object
//! which is the only way to many old ones, as with the head of a list. So the roots are read first, and further passes
//! add what was allocated during the last.

use memsampler_facts::AddrRange;
use memsampler_facts::contents::Root;
use memsampler_heapgraph::sink::{HeapSink, TypeId, Walk};
use memsampler_process::{CachedMemory, TargetView};
use rustc_hash::{FxHashMap, FxHashSet};

use super::goroutines::{Goroutine, Goroutines, RECORD_WORDS};
use super::heap::{ARENA_BYTES, PageHeap};
use super::module::Module;
use super::pointers::{Bitmaps, Mask, Pointers};
use super::profile::Profile;
use super::progress::Progress;
use super::span::{LARGEST_SMALL_OBJECT, Purpose, Span};
use super::types::{TypeNames, goroutine_name};
use crate::api::words::{for_each_address, merged, range_at, ranges_contain, word_in, words_of};

/// From Go 1.22 on, a larger object with pointers starts with its type, unless it has a span to itself.
const LARGEST_WITHOUT_HEADER: u64 = 512;
/// The record of a goroutine starts with four bounds of its stack, of which one lies just beyond it.
const STACK_BOUNDS_BYTES: u64 = 32;
const MAX_PASSES: usize = 3;
const MAX_GOROUTINE_NAMES: usize = 1 << 16;
const PROFILE_IS_OFF: &str = "Go's heap profile is off, so its objects have no stacks. The linker turns it off in a \
                              program that never reads it; importing net/http/pprof keeps it on.";

pub(super) struct Walker<'a> {
    target: &'a TargetView<'a>,
    module: &'a Module,
    heap: &'a PageHeap,
    sink: &'a mut dyn HeapSink,
    types: TypeNames<'a>,
    pointers: Pointers<'a>,
    profile: Profile,
    extent: Extent,
    progress: Progress,
    /// The records of the goroutines. What they refer to counts as their stack's, and not as the runtime's.
    goroutine_records: FxHashSet<u64>,
    /// The bytes of the span that is being read.
    copy: Vec<u8>,
    references: Vec<u64>,
    unread: u64,
}

/// Where the heap lies.
#[derive(Default)]
struct Extent {
    arenas: Vec<AddrRange>,
    /// From the first arena to the one that may follow the last.
    bounds: AddrRange,
    stacks: Vec<AddrRange>,
}

impl Extent {
    fn holds(&self, range: &AddrRange) -> bool {
        range_at(&self.arenas, range.start).is_some_and(|arena| range.end <= arena.end)
    }

    /// The runtime's pointers into a stack do not keep it.
    fn is_reference(&self, word: u64) -> bool {
        self.bounds.contains(&word) && !ranges_contain(&self.stacks, word)
    }
}

impl<'a> Walker<'a> {
    pub fn new(
        target: &'a TargetView<'a>,
        module: &'a Module,
        heap: &'a PageHeap,
        bitmaps: Bitmaps,
        sink: &'a mut dyn HeapSink,
    ) -> Self {
        Self {
            target,
            module,
            heap,
            sink,
            types: TypeNames::new(target.memory, module),
            pointers: Pointers::new(target.memory, bitmaps),
            profile: Profile::read(&CachedMemory::new(target.memory, 64 << 20), module),
            extent: Extent::default(),
            progress: Progress::default(),
            goroutine_records: FxHashSet::default(),
            copy: Vec::new(),
            references: Vec::new(),
            unread: 0,
        }
    }

    pub fn run(mut self, goroutines: &Goroutines) -> Walk {
        let Some(mut spans) = self.list_spans() else { return Walk { is_torn: true, ..Walk::default() } };
        self.add_globals();
        let mut is_whole = self.add_goroutines(goroutines);
        for pass in 1..=MAX_PASSES {
            if !self.add_spans(&spans) {
                is_whole = false;
                break;
            }
            spans = if pass < MAX_PASSES { self.list_spans().unwrap_or_default() } else { Vec::new() };
            if spans.is_empty() {
                break;
            }
        }
        Walk {
            unread: self.unread,
            // A busy program collects during every walk. That frees only what was dead, and moves nothing.
            is_torn: false,
            knows_garbage: is_whole && self.unread == 0,
            notes: self.profile.is_off().then(|| PROFILE_IS_OFF.to_owned()).into_iter().collect(),
        }
    }

    /// The records and the pages of the spans with objects to report, in order. It also renews [`Self::extent`].
    fn list_spans(&mut self) -> Option<Vec<(u64, AddrRange)>> {
        let mut spans = Vec::new();
        let mut stacks = Vec::new();
        self.heap.for_each_span(self.target, |span| match span.purpose {
            Purpose::Objects if self.progress.is_behind(&span) => spans.push((span.record, span.range)),
            Purpose::Stacks => stacks.push(span.range),
            _ => {}
        })?;
        let arenas = merged(self.heap.arenas(self.target.memory));
        let bounds = arenas.first()?.start..arenas.last()?.end + ARENA_BYTES;
        self.extent = Extent { arenas, bounds, stacks: merged(stacks) };
        spans.retain(|(_, range)| self.extent.holds(range));
        spans.sort_unstable_by_key(|(_, range)| range.start);
        spans.dedup_by(|(_, next), (_, last)| next.start < last.end);
        Some(spans)
    }

    /// Returns false if it was told to stop.
    fn add_spans(&mut self, spans: &[(u64, AddrRange)]) -> bool {
        spans.iter().all(|(record, range)| {
            // A sweep may have replaced the span's bitmap since it was listed.
            let span = self.heap.layout.read(self.target.memory, *record);
            if let Some(span) = span.filter(|span| span.purpose == Purpose::Objects && span.range == *range) {
                self.add_objects(&span);
            }
            !self.sink.should_stop(range.end - range.start)
        })
    }

    fn add_globals(&mut self) {
        for (range, bitmap) in self.module.roots.iter().zip(self.module.root_bitmaps) {
            let mask = Mask::read(self.target.memory, bitmap, (range.end - range.start) / 8).unwrap_or_else(Mask::all);
            self.unread += for_each_address(self.target, range.start.next_multiple_of(8)..range.end, |place, word| {
                if self.extent.is_reference(word) && mask.has_pointer_at(place - range.start) {
                    self.sink.global(place, word);
                }
            });
        }
    }

    /// Returns whether they could be listed.
    fn add_goroutines(&mut self, goroutines: &Goroutines) -> bool {
        let memory = self.target.memory;
        let mut names = FxHashMap::default();
        let listing = goroutines.for_each(memory, |goroutine| {
            if names.len() >= MAX_GOROUTINE_NAMES {
                names.clear();
            }
            let (name, type_id) = names.entry((goroutine.entry, goroutine.created_at)).or_insert_with(|| {
                let name = goroutine_name(memory, self.module, &goroutine);
                let type_id = self.sink.type_id(&format!("goroutine {name}"));
                (name, type_id)
            });
            if self.extent.holds(&goroutine.stack) && self.goroutine_records.insert(goroutine.record) {
                self.add_stack(&goroutine, *type_id);
                self.sink.root(Root::Thread, name, goroutine.stack.start);
            }
        });
        listing.is_some()
    }

    fn add_stack(&mut self, goroutine: &Goroutine, type_id: TypeId) {
        self.references.clear();
        self.read_references(goroutine.frames.clone(), &Mask::all());
        self.read_references(
            goroutine.record + STACK_BOUNDS_BYTES..goroutine.record + 8 * RECORD_WORDS as u64,
            &Mask::all(),
        );
        let size = goroutine.stack.end - goroutine.stack.start;
        self.sink.object(goroutine.stack.start, size, type_id, &self.references);
    }

    fn read_references(&mut self, range: AddrRange, mask: &Mask) {
        self.unread += for_each_address(self.target, range.clone(), |place, word| {
            if self.extent.is_reference(word) && mask.has_pointer_at(place - range.start) {
                self.references.push(word);
            }
        });
    }

    fn add_objects(&mut self, span: &Span) {
        let Some(mut slots) = span.slots_in_use(self.target.memory) else {
            self.progress.take_new(span, &mut Vec::new());
            self.unread += span.used();
            return;
        };
        self.progress.take_new(span, &mut slots);
        self.profile.report(self.target.memory, span, &slots, self.sink);
        let class = self.types.of_class(span, self.sink);
        let addresses = slots.into_iter().map(|slot| span.range.start + slot * span.slot_size);
        if !span.has_pointers {
            addresses.for_each(|address| self.sink.object(address, span.slot_size, class, &[]));
        } else if span.slot_size > LARGEST_SMALL_OBJECT {
            addresses.for_each(|address| self.add_large_object(span, address, class));
        } else {
            self.copy.resize(span.size() as usize, 0);
            self.unread += self.target.memory.read_sparse(span.range.start, &mut self.copy) as u64;
            let has_headers = self.heap.layout.has_types && span.slot_size > LARGEST_WITHOUT_HEADER;
            let mask = (!has_headers).then(|| self.pointers.of_span(span, &self.copy));
            addresses.for_each(|address| self.add_small_object(span, address, class, mask.as_ref()));
        }
    }

    fn add_large_object(&mut self, span: &Span, address: u64, class: TypeId) {
        let has_type = self.heap.layout.has_types;
        let mask =
            if has_type { self.pointers.of_type(span.large_type) } else { self.pointers.of_span(span, &[]).into() };
        self.references.clear();
        self.read_references(address..address + span.slot_size, &mask);
        let type_id = self.types.of_type(span.large_type, span, self.sink).unwrap_or(class);
        self.sink.object(address, span.slot_size, type_id, &self.references);
    }

    /// Without a `span_mask`, the object starts with its type.
    fn add_small_object(&mut self, span: &Span, address: u64, class: TypeId, span_mask: Option<&Mask>) {
        let start = address - span.range.start;
        let slot = start..start + span.slot_size;
        self.references.clear();
        let type_id = if self.goroutine_records.contains(&address) {
            self.sink.type_id("runtime.g")
        } else if let Some(mask) = span_mask {
            self.copy_references(slot, mask, 0);
            class
        } else {
            let header = word_in(&self.copy, start);
            let mask = self.pointers.of_type(header);
            self.copy_references(start + 8..slot.end, &mask, start + 8);
            self.types.of_type(header, span, self.sink).unwrap_or(class)
        };
        self.sink.object(address, span.slot_size, type_id, &self.references);
    }

    /// Takes the references at these `offsets` in [`Self::copy`]. `mask` begins at the offset `origin`.
    fn copy_references(&mut self, offsets: AddrRange, mask: &Mask, origin: u64) {
        let words = words_of(&self.copy[offsets.start as usize..offsets.end as usize]).zip(offsets.step_by(8));
        let pointers =
            words.filter(|&(word, offset)| self.extent.is_reference(word) && mask.has_pointer_at(offset - origin));
        self.references.extend(pointers.map(|(word, _)| word));
    }
}
