//! Memory that two heaps claim, as when a runtime or an allocator gets its memory from malloc.

use memsampler_facts::AddrRange;

use super::inspector::{Heap, Usage};
use super::ranges;

/// Takes out of each heap, and out of its numbers, what is `taken` or belongs to an earlier heap.
pub fn remove_overlaps(heaps: &mut [Heap], taken: Vec<AddrRange>, resident: &[AddrRange]) {
    let resident_in = |bounds: &[AddrRange]| ranges::total(&ranges::intersection(resident, bounds));
    let mut taken = ranges::merged(taken);
    for heap in heaps {
        let shared = ranges::intersection(&heap.ranges, &taken);
        if !shared.is_empty() {
            heap.ranges = ranges::without(&heap.ranges, &shared);
            if let Some(usage) = &mut heap.usage {
                give_up(usage, ranges::total(&shared), resident_in(&shared), resident_in(&heap.ranges));
            }
        }
        taken.extend_from_slice(&heap.ranges);
        taken = ranges::merged(taken);
    }
}

/// Takes away `size` bytes, of which `resident` are in RAM, so that `left` resident bytes remain.
fn give_up(usage: &mut Usage, size: u64, resident: u64, left: u64) {
    if resident <= usage.in_use_resident {
        // To the allocator, the other heap is some blocks in use.
        usage.in_use = usage.in_use.saturating_sub(size).max(usage.in_use_resident - resident);
    } else {
        // The other heap is made of whole parts of this one, with their free blocks.
        let scale = |bytes: &mut u64| {
            *bytes = (u128::from(*bytes) * u128::from(left) / (u128::from(left) + u128::from(resident))) as u64;
        };
        let Usage { in_use, free, free_resident, trimmable, kept_at_top, unread, unread_size, .. } = usage;
        [in_use, free, free_resident, trimmable, kept_at_top, unread, unread_size].into_iter().for_each(scale);
        [&mut usage.trimmable_at_top, &mut usage.cached, &mut usage.metadata].into_iter().flatten().for_each(scale);
    }
    usage.split_resident(left);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heap(range: AddrRange, in_use: u64) -> Heap {
        let free = ranges::length(&range) - in_use;
        let usage = Usage { in_use, free, in_use_resident: in_use, free_resident: free, ..Usage::default() };
        Heap { ranges: vec![range], usage: Some(usage), ..Heap::default() }
    }

    #[test]
    fn memory_inside_blocks_comes_out_of_what_is_in_use() {
        let mut heaps = [heap(0..100, 50), heap(0..1000, 600)];
        remove_overlaps(&mut heaps, vec![900..950, 950..1000], &[0..500, 500..1000]);
        assert_eq!(heaps, [heap(0..100, 50), heap(100..900, 400)]);
    }

    #[test]
    fn a_runtime_that_has_most_of_a_heap_takes_its_free_memory_too() {
        let mut heaps = [heap(0..1000, 600)];
        remove_overlaps(&mut heaps, vec![0..450, 450..900], &[0..500, 500..1000]);
        assert_eq!(heaps, [heap(900..1000, 60)]);
    }
}
