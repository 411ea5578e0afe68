//! Reports objects, and follows their references to the objects that may move.
//!
//! The work is done in short steps. One during which a collection ran is done again, since the addresses that it had
//! read were stale. The time between two collections is an epoch. The same young address means another object in each
//! epoch, so after the first the sink gets made-up addresses for young objects.

use std::time::Duration;

use memsampler_facts::AddrRange;
use memsampler_facts::contents::Root;
use memsampler_heapgraph::sink::HeapSink;
use memsampler_process::{CachedMemory, TargetMemory};
use rustc_hash::FxHashSet;

use crate::jvm::hotspot::heap::collector::{Collections, Collector};
use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::oops::Oops;
use crate::jvm::hotspot::heap::state::StateReader;
use crate::jvm::hotspot::heap::walk::cleaners::{self, Record};
use crate::jvm::hotspot::heap::walk::extents::{self, Extents};
use crate::jvm::hotspot::heap::walk::objects::{Object, ObjectReader, References};
use crate::jvm::hotspot::heap::walk::threads;
use crate::jvm::hotspot::heap::walk::visited::Visited;

const ATTEMPTS: u32 = 4;
/// A walk waits this often for a collection to end, in all.
const MAX_WAITS: u32 = 1000;
const WAIT: Duration = Duration::from_millis(3);
/// After this many traced bytes it looks for a collection.
const BATCH: u64 = 1 << 20;
/// No process on x86-64 has memory here, and on arm64 programs are loaded above it.
const MADE_UP: AddrRange = 4 << 45..5 << 45;

pub(super) struct Tracer<'a> {
    pub jvm: Jvm<'a>,
    /// The same JVM, read through a cache that lasts.
    pub metadata: Jvm<'a>,
    pub reader: ObjectReader<'a>,
    pub sink: &'a mut dyn HeapSink,
    pub collector: Collector,
    /// The ranges whose objects are read in order, and so are not traced.
    pub old: Vec<AddrRange>,
    /// The `Thread`s that are running. Each is a root, and no other path to it tells more.
    pub threads: FxHashSet<u64>,
    visited: Visited,
    pub is_stopped: bool,
    state: &'a StateReader,
    first: (Collections, Extents),
    epoch: Collections,
    epochs: u64,
    /// What is in use now, and whether that was read during this step.
    in_use: Extents,
    is_in_use_fresh: bool,
    pending: Vec<u64>,
    references: References,
    waits_left: u32,
    has_lost_objects: bool,
}

impl<'a> Tracer<'a> {
    pub fn new(
        jvm: Jvm<'a>,
        metadata: &'a dyn TargetMemory,
        collector: Collector,
        state: &'a StateReader,
        is_running: bool,
        sink: &'a mut dyn HeapSink,
    ) -> Option<Self> {
        let mut waits_left = if is_running { MAX_WAITS } else { 0 };
        let (epoch, extents) = loop {
            let epoch = state.collections(jvm)?;
            let extents = read_extents(jvm, collector);
            let is_quiet = extents.as_ref().is_some_and(|extents| !extents.is_evacuating) && !epoch.is_paused;
            if (is_quiet && state.collections(jvm) == Some(epoch)) || !wait(&mut waits_left) {
                break (epoch, extents?);
            }
        };
        let metadata = jvm.with(metadata);
        let reader = ObjectReader::new(metadata, Oops::new(jvm, collector)?)?;
        Some(Self {
            old: extents::without(&extents.old, &threads::allocation_gaps(jvm, reader.oops.alignment)),
            has_lost_objects: epoch.is_paused || extents.is_evacuating,
            first: (epoch, extents),
            jvm,
            metadata,
            reader,
            sink,
            collector,
            threads: FxHashSet::default(),
            visited: Visited::default(),
            is_stopped: false,
            state,
            epoch,
            epochs: 0,
            in_use: Extents::default(),
            is_in_use_fresh: false,
            pending: Vec::new(),
            references: References::default(),
            waits_left,
        })
    }

    /// Whether a collection has begun since the walk did.
    pub fn has_collected(&self) -> bool {
        self.state.collections(self.jvm) != Some(self.first.0)
    }

    /// Whether old objects have moved, or young ones moved too often to be followed.
    pub fn is_torn(&self) -> bool {
        let (first, extents) = &self.first;
        let Some(now) = self.state.collections(self.jvm) else { return true };
        let has_kept = || read_extents(self.jvm, self.collector).is_some_and(|now| now.has_kept(extents));
        let has_cycled = self.collector == Collector::Shenandoah && now.all != first.all;
        self.has_lost_objects || now.full != first.full || has_cycled || !has_kept()
    }

    /// Calls `work` with fresh memory, and traces what it has referred to. `work` is told if it is being repeated.
    pub fn step(&mut self, mut work: impl FnMut(&mut Self, &dyn TargetMemory, bool)) {
        for attempt in 1..=ATTEMPTS {
            self.begin_step();
            if self.is_stopped {
                return;
            }
            work(self, &CachedMemory::new(self.jvm.memory, u64::MAX), attempt > 1);
            // A concurrent collector is always at work, so that there is no better time to try again.
            let is_last = attempt == ATTEMPTS || self.collector.is_concurrent() || self.waits_left == 0;
            let misses = self.trace(is_last);
            if self.is_current() {
                return;
            }
            if is_last {
                self.has_lost_objects |= misses > 0 || !self.collector.is_concurrent();
                return;
            }
        }
    }

    fn is_current(&self) -> bool {
        self.state.collections(self.jvm) == Some(self.epoch)
    }

    fn begin_step(&mut self) {
        self.is_in_use_fresh = false;
        let mut now = self.state.collections(self.jvm);
        while now.is_some_and(|now| now.is_paused) && wait(&mut self.waits_left) {
            now = self.state.collections(self.jvm);
        }
        let Some(now) = now else { return self.is_stopped = true };
        self.follow_colours();
        if std::mem::replace(&mut self.epoch, now) == now || self.collector.is_concurrent() {
            return;
        }
        self.epochs += 1;
        self.visited = Visited::default();
        self.in_use = Extents::default();
        self.threads.retain(|&thread| extents::containing(&self.old, thread).is_some());
        self.has_lost_objects |= self.made_up_base().is_none();
    }

    /// ZGC changes the meaning of its references with each phase.
    fn follow_colours(&mut self) {
        if self.reader.oops.barrier.is_some()
            && let Some(oops) = Oops::new(self.jvm, self.collector)
        {
            self.reader.oops = oops;
        }
    }

    fn made_up_base(&self) -> Option<u64> {
        let heap = &self.reader.oops.heap;
        let end = MADE_UP.start.checked_add(self.epochs.checked_mul(heap.end - heap.start)?)?;
        (end <= MADE_UP.end).then(|| end - (heap.end - heap.start))
    }

    /// Reports the pending objects and all that they lead to, and returns how many were not where they should be.
    fn trace(&mut self, must_finish: bool) -> u64 {
        let mut misses = 0;
        while !self.pending.is_empty() {
            let memory = CachedMemory::new(self.jvm.memory, u64::MAX);
            let mut bytes = 0;
            while bytes < BATCH
                && let Some(address) = self.pending.pop()
            {
                // The cache may have a block from before the object was made.
                let found = [&memory, self.jvm.memory].into_iter().find_map(|at| Some((self.find(at, address)?, at)));
                bytes += found.as_ref().map_or(64, |(object, _)| object.size);
                match found {
                    Some((object, at)) => self.report(at, &memory, &object, false),
                    None => misses += 1,
                }
            }
            self.is_stopped |= self.sink.should_stop(bytes);
            if self.is_stopped || !(must_finish || self.is_current()) {
                self.pending.clear();
            }
            self.follow_colours();
        }
        misses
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

    /// The address under which the sink knows an object.
    fn alias(&self, object: u64) -> u64 {
        if self.epochs == 0 || extents::containing(&self.old, object).is_some() {
            return object;
        }
        self.made_up_base().map_or(object, |base| base + (object - self.reader.oops.heap.start))
    }

    /// Has the object traced unless it is old, and returns the address under which the sink knows it.
    pub fn refer(&mut self, object: u64) -> u64 {
        if extents::containing(&self.old, object).is_none() && self.visited.insert(object) {
            self.pending.push(object);
        }
        self.alias(object)
    }

    pub fn root(&mut self, kind: Root, name: &str, object: u64) {
        let alias = self.refer(object);
        self.sink.root(kind, name, alias);
    }

    pub fn dependent(&mut self, key: u64, value: u64) {
        let key = self.refer(key);
        let value = self.refer(value);
        self.sink.dependent(key, value);
    }

    /// `memory` has the object, and `others` all else. Of an object that `is_known` from an earlier epoch, only the
    /// references to the objects that have moved since are reported.
    pub fn report(&mut self, memory: &dyn TargetMemory, others: &dyn TargetMemory, object: &Object, is_known: bool) {
        let Some(type_id) = object.layout.type_id else { return };
        let mut references = std::mem::take(&mut self.references);
        self.reader.references(memory, others, object, &mut references);
        let References { strong, weak, possible, .. } = &mut references;
        strong.extend(possible.iter().filter(|&&word| self.find(others, word).is_some()));
        strong.retain(|target| !self.threads.contains(target));
        for target in strong.iter_mut().chain(weak) {
            *target = self.refer(*target);
        }
        if is_known {
            for &target in strong.iter().filter(|&&target| extents::containing(&self.old, target).is_none()) {
                self.sink.dependent(object.address, target);
            }
        } else {
            self.sink.object(self.alias(object.address), object.size, type_id, strong);
        }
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

fn read_extents(jvm: Jvm<'_>, collector: Collector) -> Option<Extents> {
    Extents::read(jvm.with(&CachedMemory::new(jvm.memory, u64::MAX)), collector)
}

/// Sleeps, unless the walk has waited long enough.
fn wait(waits_left: &mut u32) -> bool {
    let Some(left) = waits_left.checked_sub(1) else { return false };
    *waits_left = left;
    std::thread::sleep(WAIT);
    true
}
