//! Takes what the readers of heaps report.

use memsampler_facts::AddrRange;
use memsampler_facts::contents::{Root, Sample};
use memsampler_heapgraph::sink::{HeapSink, TypeId};
use memsampler_heapgraph::{Builder, Kind, Shape, Tally};
use rustc_hash::FxHashMap;

use crate::names::{Labels, Source, Types};
use crate::request::Request;

/// The stacks that a runtime sampled are numbered from here, above those of any recording.
pub(crate) const FIRST_RUNTIME_STACK: u32 = 1 << 31;
/// Above any address that a heap has, and low enough that no sum of sizes overflows.
pub(crate) const ADDRESS_LIMIT: u64 = 1 << 48;
const BYTES_PER_ROOT: u64 = 32;
const MAX_DEPTH: usize = 128;

/// What the readers have reported, other than the graph.
pub(crate) struct Reported {
    pub types: Types,
    pub labels: Labels,
    /// Each root's label and target.
    pub roots: Vec<(u32, u64)>,
    /// The address of each global variable that is a root, and its target.
    pub globals: Vec<(u64, u64)>,
    pub root_ranges: Vec<(u32, AddrRange)>,
    pub samples: Vec<Sample>,
    pub stacks: FxHashMap<Vec<u64>, u32>,
    /// What did not fit in the graph, by type.
    pub untraced: FxHashMap<(u32, Kind), Tally>,
}

pub(crate) struct Collector<'a> {
    pub graph: Builder,
    pub reported: Reported,
    pub is_stopped: bool,
    request: &'a Request<'a>,
}

impl<'a> Collector<'a> {
    pub fn new(request: &'a Request<'a>, max_bytes: u64) -> Self {
        let reported = Reported {
            types: Types::new(),
            labels: Labels::default(),
            roots: Vec::new(),
            globals: Vec::new(),
            root_ranges: Vec::new(),
            samples: Vec::new(),
            stacks: FxHashMap::default(),
            untraced: FxHashMap::default(),
        };
        Self { graph: Builder::within(max_bytes), reported, is_stopped: false, request }
    }

    /// Forgets a walk, but not its types, whose numbers the reader may remember.
    pub fn restart(self, max_bytes: u64) -> Self {
        let mut fresh = Self::new(self.request, max_bytes);
        fresh.reported.types = self.reported.types;
        fresh
    }

    pub fn count_untraced(&mut self, type_number: u32, kind: Kind, tally: Tally) {
        let sum = self.reported.untraced.entry((type_number, kind)).or_default();
        *sum = sum.plus(tally);
    }

    fn knows(&self, type_id: TypeId) -> bool {
        (type_id.0 as usize) < self.reported.types.names.len()
    }
}

impl HeapSink for Collector<'_> {
    fn type_id(&mut self, name: &str) -> TypeId {
        TypeId(self.reported.types.number(Source::Runtime, name))
    }

    fn lacks_finalizer(&mut self, type_id: TypeId) {
        if self.knows(type_id) {
            self.reported.types.without_finalizer.insert(type_id.0);
        }
    }

    fn object(&mut self, address: u64, size: u64, type_id: TypeId, references: &[u64]) {
        if address.saturating_add(size) > ADDRESS_LIMIT || !self.knows(type_id) {
            return;
        }
        if !self.graph.add(address, Shape { type_number: type_id.0, size, kind: Kind::Object }, references) {
            self.count_untraced(type_id.0, Kind::Object, Tally { objects: 1, bytes: size });
        }
    }

    fn object_in_malloc(&mut self, address: u64, type_id: TypeId, references: &[u64]) {
        if self.knows(type_id) {
            self.graph.adopt_block(address, type_id.0, references);
        }
    }

    fn root(&mut self, kind: Root, name: &str, target: u64) {
        // Roots tend to come last. Without them a graph that is full would have no holder at all.
        if target != 0 && (self.graph.reserve(BYTES_PER_ROOT) || self.reported.roots.len() < 1 << 18) {
            self.reported.roots.push((self.reported.labels.number(kind, name), target));
        }
    }

    fn global(&mut self, variable: u64, target: u64) {
        if self.graph.reserve(BYTES_PER_ROOT) {
            self.reported.globals.push((variable, target));
        }
    }

    fn root_range(&mut self, kind: Root, name: &str, range: AddrRange) {
        if !range.is_empty() && self.graph.reserve(BYTES_PER_ROOT) {
            self.reported.root_ranges.push((self.reported.labels.number(kind, name), range));
        }
    }

    fn dependent(&mut self, key: u64, value: u64) {
        self.graph.add_dependent(key, value);
    }

    fn birth(&mut self, address: u64, bytes: u64, stack: &[u64]) {
        let stack = &stack[..stack.len().min(MAX_DEPTH)];
        let known = self.reported.stacks.get(stack).copied();
        if self.graph.reserve(BYTES_PER_ROOT + if known.is_some() { 0 } else { size_of_val(stack) as u64 }) {
            let next = FIRST_RUNTIME_STACK + self.reported.stacks.len() as u32;
            let stack = known.unwrap_or_else(|| *self.reported.stacks.entry(stack.to_vec()).or_insert(next));
            self.reported.samples.push(Sample { address, bytes, stack, candidate: None });
        }
    }

    fn should_stop(&mut self, walked: u64) -> bool {
        self.is_stopped |= self.request.advance(walked);
        self.is_stopped
    }
}
