//! The delayed frees of mimalloc 2.
//!
//! When a thread frees a block in another thread's full page, it puts the block on a list of the owner's heap. A large
//! block always fills its page, so this list can hold much memory while the owner is idle.

use super::page::{Keys, Page};
use crate::heaps::memory::Memory;

/// The offsets of `thread_delayed_free` in `mi_heap_t`: from 2.1.4, before that, and in a build with padding.
const OFFSETS: [u64; 3] = [8, 2840, 2848];

/// A heap, as one of its pages names it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Owner {
    pub(super) thread: u64,
    pub(super) encodes_links: bool,
}

/// Adds the blocks on the list of the heap at `heap` to `blocks`. `pages` are sorted. Returns `None` if the list was
/// not followed to its end.
pub(super) fn follow(memory: &Memory, heap: u64, owner: Owner, pages: &[Page], blocks: &mut Vec<u64>) -> Option<()> {
    // The owner's thread comes straight after the list, which confirms the offset.
    let mut candidates = OFFSETS.iter().filter_map(|&offset| memory.words::<6>(heap.checked_add(offset)?));
    let [mut block, _thread, _arena, _cookie, keys @ ..] = candidates.find(|words| words[1] == owner.thread)?;
    let keys = Keys::recognize(keys).filter(|_| owner.encodes_links);
    // A page has one block on the list at most.
    for _ in 0..=pages.len() {
        if block == 0 {
            return Some(());
        }
        let page = pages.get(pages.partition_point(|page| page.extent.end <= block))?;
        page.slab.index_of(block)?;
        blocks.push(block);
        let [link] = memory.words(block)?;
        block = keys.map_or(link, |keys| keys.decode(link, heap));
    }
    None
}
