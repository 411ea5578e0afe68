//! Reports objects, and follows their references to the objects that may move.
//!
//! The work is done in short steps. One during which a collection ran is done again, since the addresses that it had
//! read were stale.

use memsampler_facts::AddrRange;
use memsampler_facts::contents::Root;
use memsampler_heapgraph::sink::HeapSink;
use memsampler_process::{CachedMemory, TargetMemory};
use rustc_hash::FxHashSet;

use crate::jvm::hotspot::heap::collector::Collector;
use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::oops::Oops;
use crate::jvm::hotspot::heap::walk::cleaners::{self, Record};
use crate::jvm::hotspot::heap::walk::epochs::{Epochs, read_extents};
use crate::jvm::hotspot::heap::walk::extents::{self, Extents};
use crate::jvm::hotspot::heap::walk::objects::{Object, ObjectReader, References};
use crate::jvm::hotspot::heap::walk::output::Output;
use crate::jvm::hotspot::heap::walk::threads;
use crate::jvm::hotspot::heap::walk::visited::Visited;

const ATTEMPTS: u32 = 4;
/// After this many traced bytes it looks for a collection.
const BATCH: u64 = 1 << 20;
/// What an address without an object counts as.
const MISS_BYTES: u64 = 64;

pub(super) struct Tracer<'a> {
    pub jvm: Jvm<'a>,
    /// The same JVM, read through a cache that lasts.
    pub metadata: Jvm<'a>,
    pub reader: ObjectReader<'a>,
    pub sink: &'a mut dyn HeapSink,
    pub collector: Collector,
    pub epochs: Epochs<'a>,
    /// The ranges whose objects are read in order, and so are not traced.
    pub old: Vec<AddrRange>,
    /// The `Thread`s that are running. Each is a root, and no other path to it tells more.
    pub threads: FxHashSet<u64>,
    pub is_stopped: bool,
    visited: Visited,
    pending: Vec<u64>,
    /// What is in use now, and whether that was read during this step.
    in_use: Extents,
    is_in_use_fresh: bool,
    references: References,
    output: Output,
}

impl<'a> Tracer<'a> {
    pub fn new(
        jvm: Jvm<'a>,
        metadata: Jvm<'a>,
        collector: Collector,
        epochs: Epochs<'a>,
        sink: &'a mut dyn HeapSink,
    ) -> Option<Self> {
        let reader = ObjectReader::new(metadata, Oops::new(jvm, collector)?)?;
        Some(Self {
            old: extents::without(&epochs.first_extents.old, &threads::allocation_gaps(jvm, reader.oops.alignment)),
            jvm,
            metadata,
            reader,
            sink,
            collector,
            epochs,
            threads: FxHashSet::default(),
            is_stopped: false,
            visited: Visited::default(),
            pending: Vec::new(),
            in_use: Extents::default(),
            is_in_use_fresh: false,
            references: References::default(),
            output: Output::default(),
        })
    }

    /// Calls `work` with fresh memory, and traces what it has referred to. Gives nothing once the walk must end.
    pub fn step<T>(&mut self, mut work: impl FnMut(&mut Self, &dyn TargetMemory) -> T) -> Option<T> {
        for attempt in 1..=ATTEMPTS {
            self.begin_step()?;
            let result = work(self, &CachedMemory::new(self.jvm.memory, u64::MAX));
            let found = std::mem::take(&mut self.output);
            let is_last = attempt == ATTEMPTS || !self.epochs.can_retry();
            let misses = self.trace(is_last);
            let is_current = self.epochs.is_current();
            if is_current || is_last || self.is_stopped {
                self.epochs.has_lost_objects |= !is_current && (misses > 0 || !self.collector.is_concurrent());
                found.send_to(self.sink);
                return Some(result);
            }
        }
        None
    }

    fn begin_step(&mut self) -> Option<()> {
        (!self.is_stopped).then_some(())?;
        self.is_in_use_fresh = false;
        if self.epochs.advance()? {
            self.visited = Visited::default();
            self.in_use = Extents::default();
            self.threads.retain(|&thread| extents::containing(&self.old, thread).is_some());
        }
        self.follow_colours();
        Some(())
    }

    /// ZGC changes the meaning of its references with each phase.
    fn follow_colours(&mut self) {
        if self.reader.oops.barrier.is_some()
            && let Some(oops) = Oops::new(self.jvm, self.collector)
        {
            self.reader.oops = oops;
        }
    }

    /// Reports the pending objects and all that they lead to, and returns how many were not where they should be.
    fn trace(&mut self, must_finish: bool) -> u64 {
        let mut misses = 0;
        let mut memory = CachedMemory::new(self.jvm.memory, u64::MAX);
        while !self.pending.is_empty() {
            let mut bytes = 0;
            while bytes < BATCH
                && let Some(address) = self.pending.pop()
            {
                let size = self.trace_one(&memory, address);
                misses += u64::from(size.is_none());
                bytes += size.unwrap_or(MISS_BYTES);
            }
            std::mem::take(&mut self.output).send_to(self.sink);
            self.epochs.count_traced(bytes);
            self.is_stopped |= self.sink.should_stop(bytes);
            let is_current = self.epochs.is_current();
            if self.is_stopped || !(must_finish || is_current) {
                self.pending.clear();
            }
            if !is_current || self.reader.oops.barrier.is_some() {
                memory = CachedMemory::new(self.jvm.memory, u64::MAX);
                self.follow_colours();
            }
        }
        misses
    }

    /// Returns the object's size.
    fn trace_one(&mut self, cached: &dyn TargetMemory, address: u64) -> Option<u64> {
        // The cache may have a block from before the object was made.
        let mut sources = [cached, self.jvm.memory].into_iter();
        let (object, memory) = sources.find_map(|memory| Some((self.find(memory, address)?, memory)))?;
        self.report(memory, cached, &object);
        Some(object.size)
    }

    /// The object that begins at `address`. Dead objects and stacks also point to where there is none any more.
    pub fn find(&mut self, memory: &dyn TargetMemory, address: u64) -> Option<Object> {
        let object = self.reader.read(memory, address, self.sink).filter(|object| !object.has_moved)?;
        let last = address + object.size - 1;
        if let Some(barrier) = &self.reader.oops.barrier {
            return barrier.is_allocated(memory, last).then_some(object);
        }
        if !self.in_use.contains(last) && !std::mem::replace(&mut self.is_in_use_fresh, true) {
            self.in_use = read_extents(self.jvm, self.collector).unwrap_or_default();
        }
        (self.in_use.contains(address) && self.in_use.contains(last)).then_some(object)
    }

    /// Has the object traced unless it is old, and returns the address under which the sink knows it.
    fn refer(&mut self, object: u64) -> u64 {
        if extents::containing(&self.old, object).is_some() {
            return object;
        }
        if self.visited.insert(object) {
            self.pending.push(object);
        }
        self.epochs.alias(&self.reader.oops.heap, object)
    }

    pub fn root(&mut self, kind: Root, name: &str, object: u64) {
        let alias = self.refer(object);
        self.output.roots.push((kind, name.to_owned(), alias));
    }

    pub fn dependent(&mut self, key: u64, value: u64) {
        let pair = (self.refer(key), self.refer(value));
        self.output.dependents.push(pair);
    }

    /// `memory` has the object, and `others` all else.
    pub fn report(&mut self, memory: &dyn TargetMemory, others: &dyn TargetMemory, object: &Object) {
        let Some(type_id) = object.layout.type_id else { return };
        let mut references = std::mem::take(&mut self.references);
        self.reader.references(memory, others, object, &mut references);
        let References { strong, weak, possible, .. } = &mut references;
        strong.extend(possible.iter().filter(|&&word| self.find(others, word).is_some()));
        strong.retain(|target| !self.threads.contains(target));
        for target in strong.iter_mut().chain(weak) {
            *target = self.refer(*target);
        }
        let address = self.refer(object.address);
        self.output.add_object(address, object.size, type_id, strong);
        self.references = references;
        self.report_cleanup(others, object);
    }

    /// Reports a young object unless it was traced. What it refers to has been traced, or is dead too.
    pub fn report_dead(&mut self, memory: &dyn TargetMemory, others: &dyn TargetMemory, object: &Object) {
        if let Some(type_id) = object.layout.type_id.filter(|_| self.visited.insert(object.address)) {
            self.reader.references(memory, others, object, &mut self.references);
            self.sink.object(object.address, object.size, type_id, &self.references.strong);
        }
    }

    fn report_cleanup(&mut self, memory: &dyn TargetMemory, record: &Object) {
        let Some(cleanup) = record.layout.cleanup else { return };
        match cleaners::read(&mut self.reader, memory, record.address, cleanup, self.sink) {
            Record::Watching(object) => self.dependent(object, record.address),
            Record::KeepsItsObject => self.root(Root::Global, "java.lang.ref.Cleaner", record.address),
            Record::Queued(object) => {
                for object in object.into_iter().chain([record.address]) {
                    self.root(Root::FinalizerQueue, "", object);
                }
            }
            Record::Done => {}
        }
    }
}
