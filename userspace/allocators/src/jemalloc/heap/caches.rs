//! Finds the caches of freed blocks: that of each thread, and those that the program has made with `tcache.create`.

use memsampler_facts::AddrRange;

use super::cache_bins::{self, Bin};
use super::extent::{Format, Version};
use super::rtree::Rtree;
use super::scan::Target;
use super::words;
use crate::heaps::memory::{ADDRESS_LIMIT, Memory};
use crate::heaps::ranges;

/// A thread's state (`tsd_t`) has its link and the start of its bins within this many bytes.
const STATE_SIZE: u64 = 2048;
/// The linker keeps the allocator's variables together, so only this many pointers near the root are tried.
const MAX_CANDIDATES: usize = 2048;
const MAX_DISTANCE: u64 = 1 << 20;
const MAX_THREADS: usize = 1 << 16;
const TRIES_FOR_LIST: usize = 4;
const MAX_EXPLICIT_CACHES: u64 = 4094;

/// The ring of all threads' states (`tsd_nominal_tsds`), which 5.1 does not have.
#[derive(Debug, Clone, Copy)]
pub(super) struct ThreadList {
    /// The address of the variable that points to the first state.
    head: u64,
    /// The offset in a state of the pointers to the next one and to the one before.
    link: u64,
    /// The offset in a state of its cache's bins.
    bins: u64,
}

impl ThreadList {
    pub(super) fn find(target: &Target, format: Format, variables: &[(u64, u64)]) -> Option<Self> {
        let memory = &target.memory;
        let mut candidates = variables.iter().filter(|&&(_, state)| !target.base.holds(state, 1));
        candidates.find_map(|&(head, state)| {
            let words = words::read(memory, state..state + STATE_SIZE + cache_bins::MAX_SIZE);
            let mut starts = 0..words.len().min(STATE_SIZE as usize / 8);
            let bins = 8 * starts.find(|&index| cache_bins::are_bins(format, &words[index..]))? as u64;
            let mut lists = (0..STATE_SIZE).step_by(8).map(|link| Self { head, link, bins });
            lists.find(|list| list.states(memory).is_some())
        })
    }

    /// The bins of each thread's cache. Returns `None` if the list is broken or keeps changing.
    pub(super) fn caches(self, memory: &Memory, format: Format) -> Option<Vec<Vec<Bin>>> {
        let states = (0..TRIES_FOR_LIST).find_map(|_| self.states(memory))?;
        Some(states.into_iter().map(|state| read_bins(memory, format, state + self.bins)).collect())
    }

    /// Each state must point back to the one before, which also rules out a cycle that misses the first.
    fn states(self, memory: &Memory) -> Option<Vec<u64>> {
        let links = |state: u64| memory.words::<2>(Some(state).filter(|&state| state < ADDRESS_LIMIT)? + self.link);
        let [first] = memory.words(self.head)?;
        let [mut next, _] = links(first)?;
        let mut states = vec![first];
        while states.len() <= MAX_THREADS {
            let [after, before] = links(next).filter(|_| next.is_multiple_of(8))?;
            if states.last() != Some(&before) {
                return None;
            }
            if next == first {
                return Some(states);
            }
            states.push(next);
            next = after;
        }
        None
    }
}

/// The variables around the root that point to anonymous memory, as address and value, the nearest first.
pub(super) fn pointer_variables(target: &Target, tree: Rtree, data: &AddrRange) -> Vec<(u64, u64)> {
    let root = tree.root..tree.root + tree.geometry.node_size(0);
    let before = root.start.saturating_sub(MAX_DISTANCE).max(data.start)..root.start;
    let after = root.end..data.end.min(root.end + MAX_DISTANCE);
    let words = [before, after].into_iter().flat_map(|range| words::nonzero(&target.memory, range));
    let is_pointer = |value: u64| value.is_multiple_of(8) && ranges::containing(&target.anonymous, value).is_some();
    let mut variables: Vec<_> = words.filter(|&(_, value)| is_pointer(value)).collect();
    variables.sort_by_key(|&(at, _)| root.start.saturating_sub(at).max(at.saturating_sub(root.end)));
    variables.truncate(MAX_CANDIDATES);
    variables
}

/// The address of the bins of each cache that belongs to no thread. A variable points to the array of them (`tcaches`).
pub(super) fn explicit(target: &Target, format: Format, variables: &[(u64, u64)]) -> Vec<u64> {
    let offset = match format.version {
        Version::V5_3 => 8,
        Version::V5_2 => 16,
    };
    let mut caches = Vec::new();
    for &(_, array) in variables.iter().filter(|&&(_, array)| target.base.holds(array, 8 * MAX_EXPLICIT_CACHES)) {
        let slots = words::read(&target.memory, array..array + 8 * MAX_EXPLICIT_CACHES);
        // An unused slot is zero, or points to another slot.
        let used = slots.into_iter().filter(|&slot| slot != 0 && !target.base.holds(slot, 1));
        let bins = used.map(|cache| cache % ADDRESS_LIMIT + offset);
        caches.extend(bins.take_while(|&at| cache_bins::are_bins(format, &read_words(&target.memory, at))));
    }
    caches
}

pub(super) fn read_bins(memory: &Memory, format: Format, at: u64) -> Vec<Bin> {
    cache_bins::decode(format, &read_words(memory, at))
}

fn read_words(memory: &Memory, bins: u64) -> Vec<u64> {
    words::read(memory, bins..bins + cache_bins::MAX_SIZE)
}
