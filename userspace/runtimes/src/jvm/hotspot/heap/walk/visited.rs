//! A set of objects, with a bit for each word of the parts of the heap that have any.

use rustc_hash::FxHashMap;

/// One entry covers 32 KiB.
const WORDS: usize = 64;

#[derive(Default)]
pub(super) struct Visited(FxHashMap<u64, Box<[u64; WORDS]>>);

impl Visited {
    /// Whether the object is new.
    pub fn insert(&mut self, address: u64) -> bool {
        let index = address / 8;
        let bits = self.0.entry(index / 64 / WORDS as u64).or_insert_with(|| Box::new([0; WORDS]));
        let word = &mut bits[(index / 64) as usize % WORDS];
        let before = *word;
        *word |= 1 << (index % 64);
        *word != before
    }
}
