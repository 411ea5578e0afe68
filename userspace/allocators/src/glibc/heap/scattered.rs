//! The parts of the main arena that came from `mmap` because `brk` failed. glibc keeps no list of them.

use memsampler_facts::AddrRange;

use super::chunk::{HEADER, Header};
use crate::heaps::memory::Memory;
use crate::heaps::ranges;
use crate::heaps::window::Window;

/// glibc never unmaps or resizes these segments, so each is searched for once.
#[derive(Debug, Default)]
pub(super) struct Finder {
    known: Vec<AddrRange>,
}

impl Finder {
    /// Searches anonymous memory outside `brk_heap` until the segments hold `wanted` bytes.
    pub(super) fn find(&mut self, memory: &Memory, top: u64, wanted: u64, brk_heap: AddrRange) -> &[AddrRange] {
        if ranges::total(&self.known) > wanted {
            self.known.clear();
        }
        let mut missing = wanted - ranges::total(&self.known);
        if missing == 0 {
            return &self.known;
        }
        let taken = self.known.iter().cloned().chain([memory.whole_pages(&brk_heap)]).collect();
        let mut areas = ranges::without(&memory.anonymous(), &ranges::merged(taken));
        // A new segment holds the top, or lies near it.
        areas.sort_by_key(|area| if area.contains(&top) { 0 } else { area.start.abs_diff(top) });
        let mut window = Window::new(memory);
        for area in areas {
            let mut covered = area.start;
            for start in memory.resident_pages(area.clone()) {
                if missing == 0 || memory.is_exhausted() {
                    return &self.known;
                }
                if start >= covered
                    && let Some(end) = segment_end(&mut window, start..area.end.min(start + missing), top)
                    && end.is_multiple_of(memory.page_size)
                {
                    self.known.push(start..end);
                    missing -= end - start;
                    covered = end;
                }
            }
        }
        &self.known
    }
}

/// Where the row of chunks at the start of `bounds` ends, if it is one that ends in fenceposts or in the top.
fn segment_end(window: &mut Window, bounds: AddrRange, top: u64) -> Option<u64> {
    let mut at = bounds.start;
    let mut header = Header::new(window.pair(at)?);
    if header.previous_size != 0 || !header.may_be_binned() {
        return None;
    }
    while header.is_in_arena() {
        let end = Some(at + header.size()).filter(|&end| end <= bounds.end)?;
        if at == top {
            return Some(end);
        }
        at = end;
        header = Header::new(window.pair(at)?);
    }
    // There are two fenceposts, or three if what was left of the top was too small to be a chunk.
    let is_fencepost = |at: &u64| window.pair(*at).is_some_and(|words| Header::new(words).size() == HEADER);
    let fenceposts = (at..bounds.end).step_by(HEADER as usize).take(3).take_while(is_fencepost).count() as u64;
    (fenceposts >= 2).then_some(at + fenceposts * HEADER)
}
