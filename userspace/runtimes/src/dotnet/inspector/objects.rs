//! Parses runs of objects, and finds the references of each.

use std::ops::ControlFlow;
use std::rc::Rc;

use memsampler_facts::AddrRange;
use memsampler_heapgraph::sink::{HeapSink, TypeId};
use memsampler_process::TargetMemory;
use rustc_hash::FxHashMap;

use crate::api::words::{is_address, word_in};
use crate::dotnet::clr::method_table::{MARK_BITS, MethodTable};
use crate::dotnet::clr::references::References;
use crate::dotnet::clr::type_names::TypeNames;
use crate::dotnet::names::{self, UNKNOWN_TYPE};

const WINDOW: u64 = 128 << 10;
/// A large application has a few tens of thousands. This also counts the words that turned out to be no type.
const MAX_TYPES: usize = 1 << 19;
const BYTES_BETWEEN_CHECKS: u64 = 1 << 20;

struct Type {
    table: MethodTable,
    references: References,
    /// A gap has none.
    id: Option<TypeId>,
}

/// What lies at an address of the heap.
pub(super) enum Item<'a> {
    Object { type_id: TypeId, references: &'a [u64] },
    Gap,
}

/// A part of one run of objects.
struct Window<'a> {
    memory: &'a dyn TargetMemory,
    run_end: u64,
    start: u64,
    bytes: &'a mut Vec<u8>,
    unknown: u64,
}

impl Window<'_> {
    #[inline]
    fn word(&mut self, address: u64) -> u64 {
        if address.wrapping_sub(self.start).saturating_add(8) > self.bytes.len() as u64 {
            self.start = address;
            self.bytes.resize(self.run_end.saturating_sub(address).min(WINDOW) as usize, 0);
            self.unknown += self.memory.read_sparse(address, self.bytes) as u64;
        }
        word_in(self.bytes, address - self.start)
    }
}

pub(super) struct Parser<'a> {
    /// The memory from which types are read, which should have a cache.
    pub type_memory: &'a dyn TargetMemory,
    pub names: TypeNames,
    free_type: u64,
    types: FxHashMap<u64, Option<Rc<Type>>>,
    buffer: Vec<u8>,
    references: Vec<u64>,
    /// The bytes that were out of reach, or were no object.
    pub unread: u64,
    unreported: u64,
}

impl<'a> Parser<'a> {
    pub fn new(type_memory: &'a dyn TargetMemory, names: TypeNames, free_type: u64) -> Self {
        Self {
            type_memory,
            names,
            free_type,
            types: FxHashMap::default(),
            buffer: Vec::new(),
            references: Vec::new(),
            unread: 0,
            unreported: 0,
        }
    }

    /// Calls `visit` for each object and gap in `run`, whose bytes come from `memory`. It breaks if the sink asks.
    pub fn parse(
        &mut self,
        memory: &dyn TargetMemory,
        run: AddrRange,
        sink: &mut dyn HeapSink,
        mut visit: impl FnMut(&mut dyn HeapSink, AddrRange, Item<'_>),
    ) -> ControlFlow<()> {
        let mut bytes = std::mem::take(&mut self.buffer);
        bytes.clear();
        let mut window = Window { memory, run_end: run.end, start: 0, bytes: &mut bytes, unknown: 0 };
        let mut address = run.start;
        while address < run.end {
            let size = self.parse_one(&mut window, address, sink, &mut visit);
            address += size;
            self.unreported += size;
            if self.unreported >= BYTES_BETWEEN_CHECKS && sink.should_stop(std::mem::take(&mut self.unreported)) {
                self.unread += run.end.saturating_sub(address);
                return ControlFlow::Break(());
            }
        }
        self.unread += window.unknown;
        self.buffer = bytes;
        ControlFlow::Continue(())
    }

    /// Returns how far to go on. After a word that begins no object, that is to the next word.
    fn parse_one(
        &mut self,
        window: &mut Window<'_>,
        address: u64,
        sink: &mut dyn HeapSink,
        visit: &mut impl FnMut(&mut dyn HeapSink, AddrRange, Item<'_>),
    ) -> u64 {
        let first = window.word(address);
        let found = self.type_at(first & !MARK_BITS, sink).map(|known| {
            let length = if known.table.component_size() == 0 { 0 } else { window.word(address + 8) as u32 };
            (known.table.object_size(length), known)
        });
        let Some((size, known)) = found.filter(|(size, _)| address + size <= window.run_end) else {
            // What a thread has yet to allocate is zeros, up to the header of the next object.
            let is_expected = first == 0 || self.type_at(window.word(address + 8) & !MARK_BITS, sink).is_some();
            self.unread += if is_expected || address + 8 == window.run_end { 0 } else { 8 };
            return 8;
        };
        self.references.clear();
        known.references.for_each_run(size, |offsets| {
            let words = offsets.step_by(8).map(|offset| window.word(address + offset));
            self.references.extend(words.filter(|&word| is_address(word)));
        });
        let item = known.id.map_or(Item::Gap, |type_id| Item::Object { type_id, references: &self.references });
        visit(sink, address..address + size, item);
        size
    }

    #[inline]
    fn type_at(&mut self, address: u64, sink: &mut dyn HeapSink) -> Option<Rc<Type>> {
        if !is_address(address) {
            return None;
        }
        if let Some(known) = self.types.get(&address) {
            return known.clone();
        }
        (self.types.len() < MAX_TYPES).then_some(())?;
        let read = self.read_type(address, sink).map(Rc::new);
        self.types.insert(address, read.clone());
        read
    }

    fn read_type(&mut self, address: u64, sink: &mut dyn HeapSink) -> Option<Type> {
        let memory = self.type_memory;
        let table = MethodTable::read(memory, address)?;
        if address == self.free_type {
            return Some(Type { table, references: References::Series(Box::default()), id: None });
        }
        table.class(memory)?;
        let references = References::read(memory, &table)?;
        let name = self.names.name(memory, address).map(|spelling| names::type_name(&spelling));
        let id = sink.type_id(name.as_deref().unwrap_or(UNKNOWN_TYPE));
        if name.is_some() && !table.has_finalizer() {
            sink.lacks_finalizer(id);
        }
        Some(Type { table, references, id: Some(id) })
    }
}
