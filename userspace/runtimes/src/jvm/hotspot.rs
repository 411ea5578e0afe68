//! Reads a HotSpot JVM's own tables from outside.
//!
//! Every `libjvm.so`, stripped or not, exports the offsets of its own structures for debuggers. They lead to the size
//! of each compiled frame, to the names and lines of methods, and to the heap with its classes and objects.
//! All of it is the target's memory, so any value may be garbage: sums wrap, and every loop is bounded.

mod code_cache;
mod compressed;
mod flags;
mod frames;
mod heap;
mod memory;
mod methods;
pub(super) mod names;
mod pending;
mod read_ahead;
mod sites;
mod tables;
mod unloads;
mod vm;
mod walk;

pub use frames::JavaFrames;
pub use heap::JavaHeap;
pub use vm::{Error, LIBRARY, Unnamed, Vm, is_libjvm};

/// Runs every reader on `bytes`, as if they were the target's memory.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    names::of_method(&text, &text, &text);
    names::of_perf_map(&text);
    for is_biased in [false, true] {
        compressed::line_of(compressed::Numbers::new(bytes, is_biased), 40);
    }
    let code = 0..bytes.len() as u64;
    read_ahead::find_rule(&bytes, &code, 0, Some(64), &|address| address % 3 == 0);
    let tables = tables::Tables::made_up(bytes);
    if let Some(blob) = code_cache::CodeCache::new(&tables, &bytes).and_then(|cache| cache.find(&bytes, 64)) {
        blob.safepoints(&bytes);
    }
    if let Some(layout) = methods::Methods::new(&tables, 25) {
        layout.read(&bytes, 8);
        layout.scopes(&bytes, 0, 16, 1);
    }
    unloads::find_counter(&tables, &bytes);
    heap::fuzz(bytes);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    /// Generates memory whose words are mostly addresses within it, so that the readers follow many pointers and meet
    /// cycles.
    fn memory() -> impl Strategy<Value = Vec<u8>> {
        let word = prop_oneof![8 => (0..64u64).prop_map(|slot| 8 * slot), 1 => any::<u64>(), 1 => Just(u64::MAX)];
        prop::collection::vec(word, 0..200).prop_map(|words| words.into_iter().flat_map(u64::to_ne_bytes).collect())
    }

    proptest! {
        #![proptest_config(Config { failure_persistence: None, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn no_memory_makes_a_reader_panic_or_hang(bytes in prop_oneof![memory(), any::<Vec<u8>>()]) {
            super::fuzz(&bytes);
        }
    }
}
