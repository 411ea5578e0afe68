//! Builds a snapshot from the events of a heap walk. The events' layouts are in `eventtrace_gcheap.cpp` of
//! dotnet/runtime.

use memsampler_facts::text::printable;
use memsampler_heapgraph::{Description, Graph, Root, Step, Type};
use rustc_hash::FxHashMap;

use super::declarations::Declarations;
use super::history::History;
use super::types::{MAX_TYPES, Types};
use super::walk::*;
use crate::api::cursor::Cursor;
use crate::api::heap::{Gap, Snapshot};
use crate::dotnet::names::UNKNOWN_TYPE;
use crate::dotnet::nettrace::Event;
use crate::dotnet::providers::RUNTIME_PROVIDER;

/// The analysis can exceed this limit on retention paths by a factor of two, which a recording still holds with ease.
const MAX_PATHS: usize = 1 << 18;
const MAX_FIELDS: usize = 1 << 18;
const MAX_WALKS: usize = 64;
/// The history of the collections around the walk gets the memory budget divided by this.
const HISTORY_DIVISOR: u64 = 8;

/// Takes a trace's events one by one, and keeps its first heap walk. Any other event costs next to nothing.
#[derive(Default)]
pub struct Collector {
    walk: Option<Walk>,
    /// When each walk listed its first objects.
    walk_times: Vec<u64>,
    graph: Graph,
    types: Types,
    type_numbers: FxHashMap<u64, u32>,
    fields: Vec<String>,
    history: History,
    /// Whether the trace is of a kind that marks the end of a walk.
    marks_end: bool,
    /// Whether a collection has begun after the walk. Events that are lost from then on do not affect the walk.
    is_past: bool,
    is_damaged: bool,
    lost: u64,
}

impl Collector {
    /// Makes a collector that takes no more than about `bytes` for the graph and the collections around it.
    pub fn within(bytes: u64) -> Self {
        let history = bytes / HISTORY_DIVISOR;
        Self { graph: Graph::within(bytes - history), history: History::within(history), ..Self::default() }
    }

    /// Takes the next event. `time` is in nanoseconds.
    pub fn add(&mut self, event: &Event, time: u64, pointer_size: usize) {
        if event.metadata.provider == RUNTIME_PROVIDER {
            self.is_damaged |= self.decode(event, time, pointer_size).is_none();
        }
    }

    /// Says that the writer dropped some events.
    pub fn lost(&mut self, events: u64) {
        if !self.is_past {
            self.lost = self.lost.saturating_add(events);
        }
    }

    /// Whether the walk's last event has come.
    pub fn is_over(&self) -> bool {
        self.walk.as_ref().is_some_and(|walk| walk.end.is_some())
    }

    fn decode(&mut self, event: &Event, time: u64, pointer_size: usize) -> Option<()> {
        let id = event.metadata.event_id;
        let mut fields = Cursor::new(event.payload);
        let is_after_walk = self.walk.as_ref().and_then(|walk| walk.end).is_some_and(|end| time > end);
        match id {
            GC_START => {
                self.marks_end = true;
                self.is_past = self.is_past || is_after_walk;
                self.history.start(time, fields, self.walk.is_some())?;
            }
            ANALYSIS_BEGIN => self.marks_end = true,
            GC_END | ANALYSIS_END => {
                if let Some(walk) = self.walk.as_mut().filter(|walk| walk.thread == event.thread) {
                    walk.end.get_or_insert(time);
                }
                self.history.end(time, fields)?;
            }
            Types::EVENT => self.types.add(event.payload)?,
            RANGE if !is_after_walk => self.history.add_range(time, fields, pointer_size)?,
            MOVES if !is_after_walk => {
                let (_number, count) = batch(&mut fields)?;
                (0..count).try_for_each(|_| self.history.add_move(time, &mut fields, pointer_size))?;
            }
            STATICS if self.walk_of(event, time).is_some() => self.add_statics(fields)?,
            ROOTS..=REFERENCES => self.add_batch(event, time, pointer_size)?,
            _ => {}
        }
        Some(())
    }

    /// The first walk, if this event belongs to it.
    fn walk_of(&mut self, event: &Event, time: u64) -> Option<&mut Walk> {
        let walk = self.walk.get_or_insert_with(|| Walk::new(event.thread, time));
        (walk.thread == event.thread && walk.end.is_none()).then_some(walk)
    }

    fn add_statics(&mut self, mut fields: Cursor) -> Option<()> {
        let count = fields.u32()?;
        let _domain = fields.u64()?;
        let _runtime = fields.u16()?;
        for _ in 0..count {
            let _slot = fields.u64()?;
            let object = fields.u64()?;
            let _type = fields.u64()?;
            let _flags = fields.u32()?;
            let name = fields.string()?;
            // Static fields beyond the limit appear under the handle that holds the runtime's array of statics.
            if self.fields.len() < MAX_FIELDS {
                self.graph.add_root(Root::Static(self.fields.len() as u32), object);
                self.fields.push(printable(name));
            }
        }
        Some(())
    }

    fn add_batch(&mut self, event: &Event, time: u64, pointer_size: usize) -> Option<()> {
        let id = event.metadata.event_id;
        let mut fields = Cursor::new(event.payload);
        let (number, count) = batch(&mut fields)?;
        if id == OBJECTS && number == 0 && self.walk_times.len() < MAX_WALKS {
            self.walk_times.push(time);
        }
        let walk = self.walk_of(event, time).and_then(|walk| walk.accept(id, number, time).then_some(*walk));
        let Some(Walk { has_object_gap, has_reference_gap, .. }) = walk else { return Some(()) };
        for _ in 0..count {
            let address = fields.pointer(pointer_size)?;
            match id {
                OBJECTS => {
                    let size = fields.u64()?;
                    let type_id = fields.u64()?;
                    let references = fields.u64()?;
                    let type_number = self.type_number(type_id);
                    self.graph.add_object(address, size, type_number, if has_object_gap { 0 } else { references });
                }
                REFERENCES if has_reference_gap => break,
                REFERENCES => {
                    let _field = fields.u32()?;
                    self.graph.add_reference(address);
                }
                ROOTS => {
                    let kind = fields.u8()?;
                    let flags = fields.u32()?;
                    let _id = fields.pointer(pointer_size)?;
                    if let Some(root) = strong_root(kind, flags) {
                        self.graph.add_root(root, address);
                    }
                }
                _ => {
                    let value = fields.pointer(pointer_size)?;
                    let _handle = fields.pointer(pointer_size)?;
                    self.graph.add_dependent(address, value);
                }
            }
        }
        Some(())
    }

    /// Numbers the types from 1. The number 0 stands for all types beyond the limit.
    fn type_number(&mut self, id: u64) -> u32 {
        let next = self.type_numbers.len() + 1;
        if next > MAX_TYPES {
            return self.type_numbers.get(&id).copied().unwrap_or(0);
        }
        *self.type_numbers.entry(id).or_insert(next as u32)
    }

    /// Analyses the walk, which takes seconds for a large heap. Returns `None` if the trace had no walk.
    pub fn finish(self) -> Option<Snapshot> {
        self.finish_with(&Declarations::default())
    }

    pub(super) fn finish_with(mut self, declarations: &Declarations) -> Option<Snapshot> {
        let walk = self.walk?;
        self.types.complete_names(declarations);
        let fields = declarations.name_fields(&self.fields);
        let is_cut = self.is_damaged || !self.graph.is_balanced() || self.walk_times.is_empty();
        let gap = match self.lost.max(walk.missing) {
            lost @ 1.. => Some(Gap::Lost(lost)),
            _ if self.graph.is_full() => Some(Gap::TooLarge),
            _ => (is_cut || self.marks_end && walk.end.is_none()).then_some(Gap::CutShort),
        };
        let mut types = vec![Type { name: UNKNOWN_TYPE.into(), is_finalizable: false }; self.type_numbers.len() + 1];
        let mut unnamed_types = 0;
        for (id, number) in self.type_numbers {
            let Some(name) = self.types.name(id) else {
                unnamed_types += 1;
                continue;
            };
            types[number as usize] = Type { name: name.to_owned(), is_finalizable: self.types.is_finalizable(id) };
        }
        let collections: Vec<_> = self.walk_times.iter().filter_map(|&time| self.history.collection_at(time)).collect();
        // A full collection leaves no garbage, so an object without a root is a frozen one, such as a string literal.
        let is_swept = self.history.collection_at(walk.start).is_some_and(|collection| collection.is_full);
        let unreached = if gap.is_some() { Some(Step::Unrooted) } else { is_swept.then_some(Step::Root(Root::Other)) };
        let generation = &self.history.into_generations(walk.start, walk.end.unwrap_or(u64::MAX));
        let description = Description { types, fields, generation, unreached, max_paths: MAX_PATHS };
        Some(Snapshot {
            time: walk.start,
            retention: self.graph.retention(description),
            collections: collections.iter().map(|collection| collection.index).collect(),
            pause: collections.iter().map(|collection| collection.duration()).fold(0, u64::saturating_add),
            gap,
            unnamed_types,
            trigger: String::new(),
        })
    }
}
