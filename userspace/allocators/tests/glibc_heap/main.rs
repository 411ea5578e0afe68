//! Reads real heaps, and compares the results with what their own glibc says and does.

mod target;

use std::process::Command;

use memsampler_allocators::heaps::{BlockChecker, BlockState, Heap, HeapId, Usage};
use memsampler_process::page_size;
use target::{DYNAMIC, Target, compile};

const MB: u64 = 1 << 20;

/// Checks that an idle target is read exactly, both afresh and from what the reader remembers.
fn read_exactly(target: &mut Target) -> (Heap, Usage) {
    let heap = target.read().expect("it uses glibc");
    let usage = heap.usage.expect("it is readable");
    let answer = &target.answer;
    assert_eq!((usage.in_use, usage.free, heap.mapped_blocks), (answer.in_use, answer.free, answer.mapped_blocks));
    assert_eq!((usage.unread, usage.unread_size), (0, 0));
    assert_eq!(usage.in_use_resident + usage.free_resident, target.resident_in(&heap.ranges));
    assert!(heap.ranges.windows(2).all(|pair| pair[0].end <= pair[1].start));
    assert_eq!(target.read().as_ref(), Some(&heap));
    (heap, usage)
}

/// Checks the prediction against the real call, and returns it.
fn trim_as_predicted(mut target: Target) -> u64 {
    let (heap, usage) = read_exactly(&mut target);
    let before = target.resident_in(&heap.ranges);
    target.command(b't');
    let returned = before - target.resident_in(&heap.ranges);
    assert!(usage.trimmable.abs_diff(returned) <= returned / 100 + 2 * page_size(), "{usage:?}, but {returned}");
    assert!(read_exactly(&mut target).1.trimmable <= 2 * page_size());
    usage.trimmable
}

fn owns(heap: &Heap, address: u64) -> bool {
    heap.ranges.iter().any(|range| range.contains(&address))
}

#[test]
fn large_holes_can_be_trimmed() {
    assert!(trim_as_predicted(Target::start("few_holes", 32, "")) > 24 * MB);
}

#[test]
fn small_holes_are_resident_but_cannot_be_trimmed() {
    let mut target = Target::start("many_holes", 32, "");
    assert!(read_exactly(&mut target).1.free_resident > 15 * MB);
    assert!(trim_as_predicted(target) < MB);
}

#[test]
fn fastbin_chunks_are_free_and_a_trim_merges_them() {
    for mode in ["", "threads"] {
        let mut target = Target::start("fastbins", 16, mode);
        assert!(read_exactly(&mut target).1.free_resident > 15 * MB);
        trim_as_predicted(target);
    }
}

#[test]
fn millions_of_fastbin_chunks_of_mixed_sizes_are_within_bounds() {
    assert!(read_exactly(&mut Target::start("fastbins", 256, "")).1.free > 256 * MB);
}

#[test]
fn a_trim_shrinks_only_the_main_arenas_top() {
    assert!(trim_as_predicted(Target::start("fastbins_below_top", 16, "")) > 15 * MB);
    // Where glibc has fastbins, these chunks merge into a top that stays.
    trim_as_predicted(Target::start("fastbins_below_top", 16, "threads"));
}

#[test]
fn arenas_of_several_heaps_are_read_with_their_tails() {
    for shape in ["few_holes", "many_holes"] {
        let mut target = Target::start(shape, 280, "threads");
        let (heap, _) = read_exactly(&mut target);
        assert_eq!(heap.arenas, 5);
        assert!(heap.ranges.iter().map(|range| range.end - range.start).sum::<u64>() >= 8 * 64 * MB);
        trim_as_predicted(target);
    }
}

#[test]
fn the_walk_crosses_the_programs_own_sbrk() {
    assert!(read_exactly(&mut Target::start("foreign_sbrk", 24, "")).1.free > MB);
}

#[test]
fn the_main_arena_is_followed_beyond_a_blocked_brk() {
    let mut target = Target::start("blocked_brk", 16, "");
    let (heap, usage) = read_exactly(&mut target);
    assert!(usage.free_resident > 7 * MB && !owns(&heap, target.answer.notes[0]));
}

#[test]
fn thousands_of_mapped_blocks_are_told_from_their_neighbours() {
    let mut target = Target::start("mapped", 320, "");
    let (heap, usage) = read_exactly(&mut target);
    assert!(heap.mapped_blocks > 2000 && !owns(&heap, target.answer.notes[0]));
    assert_eq!(heap.ranges.iter().map(|range| range.end - range.start).sum::<u64>(), usage.in_use + usage.free);
}

#[test]
fn aligned_and_remapped_blocks_have_their_true_size() {
    let (heap, usage) = read_exactly(&mut Target::start("aligned_and_remapped", 0, ""));
    let owned: u64 = heap.ranges.iter().map(|range| range.end - range.start).sum();
    assert_eq!(heap.mapped_blocks, 72);
    assert!(owned.abs_diff(usage.in_use + usage.free) < page_size(), "{owned} for {usage:?}");
}

#[test]
fn data_that_imitates_headers_changes_nothing() {
    let mut target = Target::start("imitations", 8, "");
    let (heap, usage) = read_exactly(&mut target);
    assert!(!owns(&heap, target.answer.notes[0]) && usage.in_use_resident > 12 * MB);
}

#[test]
fn reading_faults_nothing_in() {
    let mut target = Target::start("untouched", 64, "");
    // By its second answer the target has touched every page of its own loop.
    target.command(b'?');
    let before = target.footprint();
    let (heap, usage) = read_exactly(&mut target);
    let probe = BlockChecker::open(&target.process, HeapId::of(&heap)).unwrap();
    assert_eq!(probe.state(target.answer.notes[0] + 32 * MB, 16), BlockState::Freed);
    assert!(usage.in_use_resident < usage.in_use / 2);
    assert_eq!(target.footprint(), before);
}

#[test]
fn a_busy_heap_is_read_within_what_it_churns() {
    for (shape, mode) in [("few_holes", "busy"), ("few_holes", "busy threads"), ("many_holes", "busy threads")] {
        let mut target = Target::start(shape, 64, mode);
        let mut complete = 0;
        for _ in 0..20 {
            let usage = target.read().unwrap().usage.unwrap();
            let expected = target.answer.in_use;
            assert!(usage.in_use < expected + 2 * MB, "{shape} {mode}: {usage:?}, not {expected}");
            assert!(usage.in_use + usage.unread_size > expected - 2 * MB, "{shape} {mode}: {usage:?}, not {expected}");
            complete += u32::from(usage.unread_size < 3 * MB);
        }
        assert!(complete >= 10, "{shape} {mode}: only {complete} readings were complete");
    }
}

#[test]
fn a_stripped_static_program_is_read() {
    let program = compile("heaps.c", "static", &["-static", "-s"]);
    for arguments in [["many_holes", "8", ""], ["fastbins", "8", "threads"]] {
        assert!(read_exactly(&mut Target::spawn(Command::new(&program).args(arguments))).1.free > 3 * MB);
    }
}

#[test]
fn a_replaced_malloc_is_not_glibcs() {
    let library = compile("other_malloc.c", "other.so", &["-shared", "-fPIC"]);
    let mut target = Target::spawn(Command::new(&*DYNAMIC).args(["leak", "4", ""]).env("LD_PRELOAD", library));
    assert_eq!(target.read(), None);
}

#[test]
fn the_reader_follows_an_exec() {
    let mut target = Target::start("mapped", 16, "");
    assert!(read_exactly(&mut target).0.mapped_blocks > 0);
    target.command(b'x');
    assert_eq!(read_exactly(&mut target).0.mapped_blocks, 0);
}

#[test]
fn headers_prove_only_freed_blocks_freed() {
    let mut target = Target::start("fates", 0, "");
    let heap = target.read().unwrap();
    let probe = BlockChecker::open(&target.process, HeapId::of(&heap)).unwrap();
    let sizes = [24, 5000, 5000, 8 * MB, 8 * MB, 5000, 9000, 8 * MB];
    let states: Vec<_> = target.answer.notes.iter().zip(sizes).map(|(&block, size)| probe.state(block, size)).collect();
    assert_eq!(states, [[BlockState::MaybeLive; 5].as_slice(), &[BlockState::Freed; 3]].concat());

    let live = target.answer.notes[0];
    drop(target);
    assert_eq!(probe.state(live, 24), BlockState::Unknown);
}

#[test]
fn blocks_in_caches_are_not_listed() {
    for (mode, threads) in [("", 1), ("threads", 4)] {
        let (blocks, listing) = Target::start("cached", 0, mode).blocks();
        assert!(listing.knows_caches && listing.unread.is_empty(), "{listing:?}");
        for size in [56, 648, 3000] {
            let count = blocks.iter().filter(|block| block.end - block.start == size).count();
            // The main thread's cache is listed if it is empty.
            assert!((1000 * threads..=1000 * threads + usize::from(threads > 1)).contains(&count), "{count} of {size}");
        }
    }
}

#[test]
fn listed_blocks_start_where_malloc_said() {
    let mut target = Target::start("fates", 0, "");
    let (blocks, _) = target.blocks();
    let is_listed = |address: &u64| blocks.iter().any(|block| block.start == *address);
    assert!(target.answer.notes[..5].iter().all(is_listed) && !is_listed(&target.answer.notes[5]));
}

#[test]
fn the_blocks_of_a_busy_heap_are_listed_within_what_it_churns() {
    let mut target = Target::start("many_holes", 32, "busy threads");
    let (blocks, listing) = target.blocks();
    let listed: u64 = blocks.iter().map(|block| block.end - block.start + 8).sum();
    let unread: u64 = listing.unread.iter().map(|range| range.end - range.start).sum();
    assert!(listed < target.answer.in_use + 2 * MB && listed + unread > target.answer.in_use - 2 * MB, "{listed}");
}
