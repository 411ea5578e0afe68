//! A made-up target with tcmalloc: a span of small blocks, a large block, a free span and one thread's cache.

use super::Inspector;
use super::caches::{CENTRAL_SIZE, CENTRAL_SPANS};
use crate::heaps::made_up::MadeUp;

/// The largest that tcmalloc can be built with, which makes the page map the quickest to read.
const PAGE: u64 = 256 << 10;
const DATA: u64 = 1 << 30;
const SIZES: u64 = DATA + 8192;
const CENTRAL: u64 = DATA + (16 << 10);
const ROOT: u64 = DATA + (256 << 10);
const LEAF: u64 = 1 << 32;
const SPANS: u64 = LEAF + PAGE;
const THREAD_CACHE: u64 = SPANS + 4096;
const HEAP: u64 = LEAF + 2 * PAGE;
/// The class of the small blocks, of which a span has eight.
const CLASS: u64 = 20;
const BLOCK_SIZE: u64 = PAGE / 8;

fn sizes() -> Vec<u64> {
    (0..CLASS).map(|class| 8 * class).chain([BLOCK_SIZE, PAGE]).collect()
}

fn block(index: u64) -> u64 {
    HEAP + index * BLOCK_SIZE
}

fn add_classes(target: &mut MadeUp) {
    let pack = |numbers: &[u64]| numbers.chunks(2).map(|pair| pair[0] | pair[1] << 32).collect::<Vec<_>>();
    let for_each_class = |value: u64| sizes().iter().map(|&size| size.min(value)).collect::<Vec<_>>();
    target.write(SIZES - 512, &pack(&for_each_class(2)));
    target.write(SIZES, &pack(&sizes()));
    target.write(SIZES + 512, &for_each_class(1));
    for (class, size) in (0..).zip(sizes()) {
        target.write(CENTRAL + class * CENTRAL_SIZE + 8, &[class]);
        target.write(THREAD_CACHE + class * 32 + 24, &[size]);
    }
}

/// Block 0 is on the span's list, blocks 1 and 2 are in the transfer cache, and block 3 is in the thread's.
fn target() -> MadeUp {
    let mut target = MadeUp::default();
    target.map(DATA..DATA + 4096, "/lib/libtcmalloc.so");
    target.map(DATA + 4096..DATA + (520 << 10), "");
    target.map(LEAF..HEAP + 3 * PAGE, "[heap]");
    add_classes(&mut target);

    let first_page = HEAP / PAGE;
    let free = target.link(&[block(0)]);
    target.write(SPANS, &[first_page, 1, 0, 0, free, 7 | CLASS << 16]);
    target.write(SPANS + 48, &[first_page + 1, 1, 0, 0, 0, 0]);
    target.write(SPANS + 96, &[first_page + 2, 1, 0, 0, 0, 1 << 24]);
    target.touch(HEAP + 2 * PAGE..HEAP + 2 * PAGE + 8192);
    target.write(ROOT, &[LEAF]);
    target.write(LEAF + 8 * first_page, &[SPANS, SPANS + 48, SPANS + 96]);

    let central = CENTRAL + CLASS * CENTRAL_SIZE;
    target.write(central + 8 * CENTRAL_SPANS[1] as u64, &[SPANS]);
    let batch = target.link(&[block(1), block(2)]);
    target.write(central + 128, &[batch, block(2)]);
    target.write(central + 1152, &[1]);
    let cached = target.link(&[block(3)]);
    target.write(THREAD_CACHE + CLASS * 32, &[cached, 1]);
    target.write(DATA, &[THREAD_CACHE]);
    target
}

/// Reads a heap that `input` has corrupted.
pub fn fuzz(input: &[u8]) {
    target().fuzz(&mut Inspector::default(), input);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::heaps::made_up::with_seeded_inputs;

    #[test]
    fn blocks_in_either_cache_are_free() {
        let (heaps, blocks) = target().inspect(&mut Inspector::default());
        assert_eq!(blocks, [4..5, 5..6, 6..7, 7..8, 8..16].map(|held| block(held.start)..block(held.end)));
        let usage = heaps[0].usage.unwrap();
        assert_eq!((usage.in_use, usage.cached, usage.trimmable), (12 * BLOCK_SIZE, Some(3 * BLOCK_SIZE), 8192));
    }

    #[test]
    fn a_table_of_classes_alone_gives_no_heap() {
        let mut target = target();
        target.write(CENTRAL + CENTRAL_SIZE + 8, &[0]);
        assert_eq!(target.inspect(&mut Inspector::default()), (Vec::new(), Vec::new()));
    }

    #[test]
    fn a_corrupt_heap_is_read_safely() {
        with_seeded_inputs(150, fuzz);
    }
}
