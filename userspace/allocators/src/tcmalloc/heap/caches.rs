//! The two kinds of cache whose blocks a span counts as handed out: those of threads, and the transfer cache that each
//! class has in its central list.

use std::collections::BTreeSet;

use memsampler_facts::AddrRange;

use super::classes::{Class, Classes};
use crate::heaps::copy::{halves, sparse_words};
use crate::heaps::memory::Memory;

/// The size of `CentralFreeList`, with its padding, and the positions of its fields in words.
pub(super) const CENTRAL_SIZE: u64 = 1216;
pub(super) const CENTRAL_CLASS: usize = 1;
/// The `next` fields of the heads of its two lists of spans.
pub(super) const CENTRAL_SPANS: [usize; 2] = [4, 10];
const CENTRAL_SLOTS: usize = 16;
const MAX_SLOTS: usize = 64;
const CENTRAL_USED_SLOTS: usize = CENTRAL_SLOTS + 2 * MAX_SLOTS;

/// The words of `ThreadCache::FreeList`.
const LIST_WORDS: usize = 4;
/// The links to other threads' caches are among so many words after the lists.
const TAIL_WORDS: usize = 8;
const MAX_THREADS: usize = 100_000;
/// No list gets as long as this.
const MAX_LIST: u64 = 1 << 17;
/// A list that changes while it is followed is tried so many times.
const ATTEMPTS: usize = 16;

/// Where the head of a list of free blocks is kept.
#[derive(Debug, Clone, Copy)]
enum Place {
    Thread { list: u64 },
    Transfer { central: u64, slot: usize },
}

/// A list of free blocks of one class.
#[derive(Debug, Clone, Copy)]
struct List {
    place: Place,
    class: Class,
    length: u64,
}

/// The lists of every cache that are not empty.
#[derive(Debug, Default)]
pub(super) struct Caches {
    lists: Vec<List>,
    /// The threads' caches themselves.
    pub(super) threads: Vec<AddrRange>,
    /// Whether a cache could not be read.
    has_gap: bool,
}

/// The words of the thread's cache at `address`, if there is one: each of its lists knows its class's size.
pub(super) fn thread_cache(memory: &Memory, classes: &Classes, address: u64) -> Option<Vec<u64>> {
    let has_size =
        |words: &[u64], (number, class): (usize, Class)| halves(words[number * LIST_WORDS + 3]).0 == class.block_size;
    // Most candidates fail on the first few words.
    let first: [u64; 3 * LIST_WORDS] = memory.words(address)?;
    if !classes.numbered().take(2).all(|class| has_size(&first, class)) {
        return None;
    }
    let words = sparse_words(memory, address, classes.array_length * LIST_WORDS + TAIL_WORDS)?;
    classes.numbered().all(|class| has_size(&words, class)).then_some(words)
}

impl Caches {
    /// `central` is the array of central lists. `variables` are those that have pointed to a thread's cache.
    pub(super) fn read(memory: &Memory, classes: &Classes, central: u64, variables: &[u64]) -> Self {
        let mut caches = Self::default();
        for (number, class) in classes.numbered() {
            caches.has_gap |= caches.add_transfer(memory, central + number as u64 * CENTRAL_SIZE, class).is_none();
        }
        let mut pending: Vec<u64> = variables.iter().filter_map(|&at| memory.words(at)).map(|[cache]| cache).collect();
        let mut seen = BTreeSet::from([0]);
        while let Some(address) = pending.pop().filter(|_| caches.threads.len() < MAX_THREADS) {
            if !seen.insert(address) {
                continue;
            }
            let Some(words) = thread_cache(memory, classes, address) else {
                caches.has_gap |= address % 8 == 0 && memory.is_swapped_out(address);
                continue;
            };
            caches.add_thread(classes, address, &words);
            pending.extend(words[words.len() - TAIL_WORDS..].iter().filter(|&&word| memory.mapping_at(word).is_some()));
        }
        caches.has_gap |= caches.threads.is_empty() || memory.is_exhausted();
        caches
    }

    fn add_transfer(&mut self, memory: &Memory, central: u64, class: Class) -> Option<()> {
        let list = |slot| List { place: Place::Transfer { central, slot }, class, length: class.batch };
        self.lists.extend((0..used_slots(memory, central)?).map(list));
        Some(())
    }

    fn add_thread(&mut self, classes: &Classes, address: u64, words: &[u64]) {
        self.threads.push(address..address + 8 * words.len() as u64);
        for (number, class) in classes.numbered() {
            let place = Place::Thread { list: address + (8 * number * LIST_WORDS) as u64 };
            match halves(words[number * LIST_WORDS + 1]).0 {
                0 => {}
                length @ ..MAX_LIST => self.lists.push(List { place, class, length }),
                _ => self.has_gap = true,
            }
        }
    }

    /// The size of all the cached blocks.
    pub(super) fn bytes(&self) -> u64 {
        self.lists.iter().fold(0, |sum, list| sum.saturating_add(list.length * list.class.block_size))
    }

    /// The sorted addresses of the cached blocks, and whether none is missing. `is_block` tells whether a block of some
    /// size starts at an address.
    pub(super) fn blocks(&self, memory: &Memory, is_block: &dyn Fn(u64, u64) -> bool) -> (Vec<u64>, bool) {
        let mut blocks = Vec::new();
        let mut is_complete = !self.has_gap;
        for list in &self.lists {
            let found = (0..ATTEMPTS).find_map(|_| list.follow(memory, is_block));
            is_complete &= found.is_some();
            blocks.extend(found.unwrap_or_default());
        }
        blocks.sort_unstable();
        (blocks, is_complete)
    }
}

fn used_slots(memory: &Memory, central: u64) -> Option<usize> {
    let [word] = memory.words(central + 8 * CENTRAL_USED_SLOTS as u64)?;
    Some(halves(word).0 as usize).filter(|&used| used <= MAX_SLOTS)
}

impl List {
    /// Its first block and its length as they are now.
    fn head(&self, memory: &Memory) -> Option<(u64, u64)> {
        match self.place {
            Place::Thread { list } => memory.words(list).map(|[head, counts]| (head, halves(counts).0)),
            Place::Transfer { central, slot } if slot < used_slots(memory, central)? => {
                let [head] = memory.words(central + 8 * (CENTRAL_SLOTS + 2 * slot) as u64)?;
                Some((head, self.class.batch))
            }
            Place::Transfer { .. } => Some((0, 0)),
        }
    }

    /// Returns `None` unless it has as many blocks as it says, all of its class.
    fn follow(&self, memory: &Memory, is_block: &dyn Fn(u64, u64) -> bool) -> Option<Vec<u64>> {
        let (mut block, length) = self.head(memory).filter(|&(_, length)| length < MAX_LIST)?;
        let mut blocks = Vec::new();
        for _ in 0..length {
            if !is_block(block, self.class.block_size) {
                return None;
            }
            blocks.push(block);
            [block] = memory.words(block)?;
        }
        (block == 0).then_some(blocks)
    }
}
