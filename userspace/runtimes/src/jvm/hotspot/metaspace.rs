//! Finds metaspace from the addresses of the loaded classes, because the JVM exports no table of its ranges.
//!
//! Since JDK 16, metaspace is a series of 64 MB reservations, each aligned to 4 MB and filled from its start, plus one
//! larger reservation for the classes themselves. The classes' constant pools are in the 64 MB reservations.

use std::collections::BTreeSet;

use memsampler_facts::AddrRange;
use rustc_hash::FxHashMap;

use crate::jvm::hotspot::memory::Memory;
use crate::jvm::hotspot::tables::Tables;

const CHUNK: u64 = 4 << 20;
const RESERVATION: u64 = 64 << 20;
/// This bounds the work of one census. A very large service has 50,000 classes.
const MAX_READS: usize = 1 << 18;

#[derive(Default)]
pub(crate) struct Metaspace {
    /// The newest class of each loader, at the last look.
    newest: FxHashMap<u64, u64>,
    /// The chunks in which a class was seen, and those in which a pool was.
    classes: BTreeSet<u64>,
    pools: BTreeSet<u64>,
}

impl Metaspace {
    /// Looks at the classes that are new since the last call.
    pub fn gather(&mut self, tables: &Tables, memory: &impl Memory) -> Option<()> {
        let next_loader = tables.at("ClassLoaderData::_next")?;
        let first_class = tables.at("ClassLoaderData::_klasses")?;
        let next_class = tables.at("Klass::_next_link")?;
        let pool = tables.at("InstanceKlass::_constants")?;
        let holder = tables.at("ConstantPool::_pool_holder")?;
        let bound = |name: &str| tables.global(memory, name).unwrap_or(0);
        let archive = bound("MetaspaceObj::_shared_metaspace_base")..bound("MetaspaceObj::_shared_metaspace_top");
        let chunk = |address: u64| (!archive.contains(&address)).then_some(address / CHUNK * CHUNK);

        let before = std::mem::take(&mut self.newest);
        let mut reads = 0..MAX_READS;
        let mut loader = tables.global(memory, "ClassLoaderDataGraph::_head");
        while let Some(this) = loader.filter(|this| !self.newest.contains_key(this)) {
            let newest = memory.word(this, first_class)?;
            let mut class = newest;
            // A list that is read while it changes may go anywhere, or in a circle.
            for _ in reads.by_ref().take(MAX_READS / 2) {
                if class == 0 || before.get(&this) == Some(&class) {
                    break;
                }
                let header = memory.some_bytes(class, next_class.max(pool).saturating_add(8));
                let header = header.as_slice();
                let is_new = |set: &BTreeSet<u64>, at| chunk(at).is_some_and(|at| !set.contains(&at));
                // An array class has no constant pool, so it fails the check that the pool points back to the class.
                let pool = header.word(0, pool).unwrap_or(0);
                if (is_new(&self.pools, pool) || is_new(&self.classes, class))
                    && memory.word(pool, holder) == Some(class)
                {
                    self.pools.extend(chunk(pool));
                    self.classes.extend(chunk(class));
                }
                class = header.word(0, next_class).unwrap_or(0);
            }
            (!reads.is_empty()).then_some(())?;
            self.newest.insert(this, newest);
            loader = memory.pointer(this, next_loader);
        }
        Some(())
    }

    /// Starts afresh if a reservation has been given back.
    pub fn forget_unless(&mut self, is_mapped: impl Fn(u64) -> bool) {
        if !self.classes.iter().chain(&self.pools).all(|&chunk| is_mapped(chunk)) {
            *self = Self::default();
        }
    }

    /// `class_space` is the size of the classes' own reservation, if they have one.
    pub fn reservations(&self, class_space: Option<u64>) -> Vec<AddrRange> {
        let mut spans: Vec<AddrRange> = Vec::new();
        let mut class_space = class_space;
        for &chunk in self.classes.union(&self.pools) {
            if spans.last().is_none_or(|last| !last.contains(&chunk)) {
                let size = class_space.take_if(|_| !self.pools.contains(&chunk)).unwrap_or(RESERVATION);
                spans.push(chunk..chunk.saturating_add(size));
            }
        }
        spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reservation_starts_at_its_first_chunk() {
        let chunks = |numbers: &[u64]| numbers.iter().map(|number| number * CHUNK).collect();
        let found = Metaspace { pools: chunks(&[10, 12, 26, 500]), classes: chunks(&[42, 60]), ..Metaspace::default() };
        let in_chunks = |range: AddrRange| (range.start / CHUNK, range.end / CHUNK);
        let spans: Vec<_> = found.reservations(Some(256 * CHUNK)).into_iter().map(in_chunks).collect();
        assert_eq!(spans, [(10, 26), (26, 42), (42, 298), (500, 516)]);
    }
}
