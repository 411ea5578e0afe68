//! Measures one arena by the cheaper method, and tries again if the arena changed while it was read.

use memsampler_facts::AddrRange;

use super::arena::Arena;
use super::backoff::Backoff;
use super::chunk_sink::ChunkSink;
use super::fastbins::{Failure, Fastbins};
use super::free_space::FreeSpace;
use super::segments::ArenaExtent;
use super::{bins, walk};
use crate::heaps::inspector::Usage;
use crate::heaps::memory::Memory;

const MAX_MEASUREMENTS: usize = 3;
const MAX_EXTENT_READS: usize = 24;
/// Later reads of the extent wait first, in case the thread that is resizing the arena has been preempted.
const EXTENT_READS_WITHOUT_PAUSE: usize = 8;

/// The arena's address space and usage, or `None` if not even its size can be read.
pub(super) fn arena(
    memory: &Memory,
    backoff: &Backoff,
    arena: Arena,
    mut read_extent: impl FnMut() -> Option<ArenaExtent>,
) -> Option<(Vec<AddrRange>, Usage)> {
    let mut best: Option<(Vec<AddrRange>, Usage)> = None;
    for _ in 0..MAX_MEASUREMENTS {
        let Some(extent) = consistent_extent(backoff, &mut read_extent) else { break };
        let measured = if extent.is_consistent { measure(memory, backoff, arena, &extent) } else { Err(Failure::Torn) };
        let usage = measured.unwrap_or_else(|_| Usage {
            unread: memory.resident_bytes(&extent.owned),
            unread_size: extent.size,
            ..Usage::default()
        });
        // Swapped headers stay out of reach, however often they are tried.
        let has_swap = |range: &AddrRange| memory.mapping_at(range.start).is_some_and(|mapping| mapping.usage.swap > 0);
        let is_final = usage.unread_size <= extent.size / 100
            || measured == Err(Failure::TooCostly)
            || extent.owned.iter().any(has_swap);
        if best.as_ref().is_none_or(|(_, best)| usage.unread_size < best.unread_size) {
            best = Some((extent.owned, usage));
        }
        if is_final {
            break;
        }
        backoff.pause();
    }
    best
}

pub(super) fn consistent_extent(
    backoff: &Backoff,
    mut read_extent: impl FnMut() -> Option<ArenaExtent>,
) -> Option<ArenaExtent> {
    let mut latest = read_extent()?;
    for attempt in 1..MAX_EXTENT_READS {
        if latest.is_consistent {
            break;
        }
        if attempt >= EXTENT_READS_WITHOUT_PAUSE {
            backoff.pause();
        }
        let Some(next) = read_extent() else { break };
        latest = next;
    }
    Some(latest)
}

fn measure(memory: &Memory, backoff: &Backoff, arena: Arena, extent: &ArenaExtent) -> Result<Usage, Failure> {
    let mut free_space = FreeSpace::new(memory, &extent.owned);
    let mut fastbins = Fastbins::new(memory, extent);
    fastbins.count(arena, &mut free_space)?;
    match bins::follow(memory, backoff, arena, extent) {
        Some(free) => {
            for chunk in free {
                free_space.add_free(chunk);
            }
        }
        None => walk::walk(memory, backoff, arena, extent, &mut free_space),
    }
    if fastbins.were_consolidated() { Err(Failure::Torn) } else { Ok(free_space.finish(memory, extent)) }
}
