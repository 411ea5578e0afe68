//! Finds metaspace from the addresses of the loaded classes, because the JVM exports no table of its ranges.
//!
//! Since JDK 16, metaspace is a series of 64 MB reservations, each aligned to 4 MB and filled from its start, plus one
//! larger reservation for the classes themselves. The classes' constant pools are in the 64 MB reservations.
//! Before, the reservations are smaller and not aligned.

use std::collections::BTreeSet;

use memsampler_facts::AddrRange;
use memsampler_process::TargetView;

use crate::jvm::hotspot::heap::jvm::Jvm;

const CHUNK: u64 = 4 << 20;
const RESERVATION: u64 = 64 << 20;
/// Before JDK 16, a reservation is aligned only to a page, and most have 2 MB.
const OLD_ALIGNMENT: u64 = 4 << 10;
const OLD_RESERVATION: u64 = 2 << 20;

#[derive(Default)]
pub(super) struct Metaspace {
    /// The chunks in which a class was seen, and those in which a pool was.
    classes: BTreeSet<u64>,
    pools: BTreeSet<u64>,
}

impl Metaspace {
    pub fn add(&mut self, jvm: Jvm<'_>, class: u64) -> Option<()> {
        let archive = jvm.archive();
        let size = if is_elastic(jvm) { CHUNK } else { OLD_ALIGNMENT };
        let chunk = |address: u64| (!archive.contains(&address)).then_some(address / size * size);
        let pool = jvm.pointer(class, "InstanceKlass::_constants")?;
        let is_new = |set: &BTreeSet<u64>, address| chunk(address).is_some_and(|chunk| !set.contains(&chunk));
        (is_new(&self.pools, pool) || is_new(&self.classes, class)).then_some(())?;
        (jvm.word(pool, "ConstantPool::_pool_holder")? == class).then_some(())?;
        self.pools.extend(chunk(pool));
        self.classes.extend(chunk(class));
        Some(())
    }

    /// False if a reservation has been given back.
    pub fn is_mapped(&self, target: &TargetView<'_>) -> bool {
        self.classes.iter().chain(&self.pools).all(|&chunk| target.mapping_at(chunk).is_some())
    }

    pub fn ranges(&self, jvm: Jvm<'_>, target: &TargetView<'_>) -> Vec<AddrRange> {
        if !is_elastic(jvm) {
            return self.surroundings(target);
        }
        let has_class_space =
            jvm.flag("UseCompressedClassPointers").is_none() || jvm.is_on("UseCompressedClassPointers");
        self.reservations(jvm.size("CompressedClassSpaceSize").filter(|_| has_class_space))
    }

    /// The memory near each class and pool, as far as it is in the same mapping.
    fn surroundings(&self, target: &TargetView<'_>) -> Vec<AddrRange> {
        let mut spans: Vec<AddrRange> = Vec::new();
        for &page in self.classes.union(&self.pools) {
            let Some(mapping) = target.mapping_at(page) else { continue };
            let start = page.saturating_sub(OLD_RESERVATION / 8).max(mapping.start);
            let end = page.saturating_add(OLD_RESERVATION).min(mapping.end);
            match spans.last_mut() {
                Some(last) if start <= last.end => last.end = end,
                _ => spans.push(start..end),
            }
        }
        spans
    }

    /// `class_space` is the size of the classes' own reservation, if they have one.
    fn reservations(&self, class_space: Option<u64>) -> Vec<AddrRange> {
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

fn is_elastic(jvm: Jvm<'_>) -> bool {
    jvm.description.release >= 16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reservation_starts_at_its_first_chunk() {
        let chunks = |numbers: &[u64]| numbers.iter().map(|number| number * CHUNK).collect();
        let found = Metaspace { pools: chunks(&[10, 12, 26, 500]), classes: chunks(&[42, 60]) };
        let in_chunks = |range: AddrRange| (range.start / CHUNK, range.end / CHUNK);
        let spans: Vec<_> = found.reservations(Some(256 * CHUNK)).into_iter().map(in_chunks).collect();
        assert_eq!(spans, [(10, 26), (26, 42), (42, 298), (500, 516)]);
    }
}
