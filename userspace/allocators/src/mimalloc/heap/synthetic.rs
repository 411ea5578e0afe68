//! A made-up target with a segment of mimalloc 2 and an arena of mimalloc 3, each with one page.

use super::Inspector;
use super::page::SLICE;
use super::segment::SEGMENT_ALIGNMENT;
use crate::heaps::made_up::MadeUp;

const SEGMENT: u64 = 1 << 32;
const ARENA: u64 = 2 << 32;
/// The `mi_heap_t` that owns the segment's page.
const HEAP: u64 = 3 << 32;
const THREAD: u64 = 0x7000;
const BLOCK_SIZE: u64 = 4096;
/// Each page has carved out eight of its sixteen blocks.
const COUNTS: u64 = 8 << 16 | 16 << 32;

fn block(base: u64, index: u64) -> u64 {
    base + SLICE + index * BLOCK_SIZE
}

/// Blocks 0 to 3 are on the page's own list, and another thread has freed block 4.
fn add_lists(target: &mut MadeUp, base: u64) -> (u64, u64) {
    target.touch(block(base, 0)..block(base, 8));
    (target.link(&[0, 1, 2, 3].map(|index| block(base, index))), target.link(&[block(base, 4)]))
}

/// The layout of 2.2. Block 5 waits on the heap's list.
fn add_segment(target: &mut MadeUp) {
    target.map(SEGMENT..SEGMENT + SEGMENT_ALIGNMENT, "");
    let (free, thread_free) = add_lists(target, SEGMENT);
    let table = SEGMENT + 8 * 37;
    target.write(table - 8 * 5, &[512, 1, 0, 512, THREAD]);
    target.write(table, &[1, 0, 0, 0, 0, SLICE]);
    target.write(table + 96, &[1, COUNTS, free, 0, 4, BLOCK_SIZE, block(SEGMENT, 0), thread_free, HEAP]);
    target.write(table + 2 * 96, &[510]);
    let delayed = target.link(&[block(SEGMENT, 5)]);
    target.write(HEAP, &[0, delayed, THREAD]);
}

/// The layout of 3.3, with a table of descriptors.
fn add_arena(target: &mut MadeUp) {
    target.map(ARENA..ARENA + 512 * SLICE, "");
    let (free, thread_free) = add_lists(target, ARENA);
    let bitmap = |index: u64| ARENA + 512 * (index + 1);
    let table = ARENA + 4096;
    target.write(ARENA, &[ARENA, 512 * SLICE, 4, HEAP, 0, 512, 1]);
    target.write(ARENA + 96, &[bitmap(0), bitmap(1), bitmap(2), bitmap(3), table, bitmap(4)]);
    target.write(bitmap(1) - 64, &[!3, !0, !0, !0, !0, !0, !0, !0]);
    target.write(table + 120, &[THREAD, free, COUNTS | 4, 0, thread_free, BLOCK_SIZE, block(ARENA, 0)]);
    target.write(table + 120 + 96, &[ARENA, 1 | 1 << 32]);
}

fn target() -> MadeUp {
    let mut target = MadeUp::default();
    add_segment(&mut target);
    add_arena(&mut target);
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
    fn blocks_on_any_list_are_free() {
        let (heaps, blocks) = target().inspect(&mut Inspector::default());
        let held = [(SEGMENT, 6), (SEGMENT, 7), (ARENA, 5), (ARENA, 6), (ARENA, 7)];
        assert_eq!(blocks, held.map(|(base, index)| block(base, index)..block(base, index + 1)));
        let usage = heaps[0].usage.unwrap();
        assert_eq!((usage.in_use, usage.cached), (5 * BLOCK_SIZE, Some(3 * BLOCK_SIZE)));
    }

    #[test]
    fn a_descriptor_of_an_unknown_layout_is_unread() {
        let mut target = target();
        target.write(ARENA + 4096 + 120 + 40, &[0]);
        let usage = target.inspect(&mut Inspector::default()).0[0].usage.unwrap();
        assert_eq!((usage.in_use, usage.unread), (2 * BLOCK_SIZE, 8 * BLOCK_SIZE));
    }

    #[test]
    fn a_corrupt_heap_is_read_safely() {
        with_seeded_inputs(1000, fuzz);
    }
}
