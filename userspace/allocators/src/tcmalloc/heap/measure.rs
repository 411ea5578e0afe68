//! Adds up tcmalloc's spans and caches, and lists its blocks.

use memsampler_facts::AddrRange;
use memsampler_process::TargetView;

use super::caches::Caches;
use super::locate::Globals;
use super::span::{SPAN_WORDS, Span};
use crate::heaps::inspector::{BlockListing, Usage};
use crate::heaps::memory::Memory;
use crate::heaps::ranges;
use crate::heaps::tally::Tally;

/// tcmalloc gets memory for its own structures in chunks of this size.
const METADATA_CHUNK: u64 = 8 << 20;
/// What aligning the spans next to a chunk can add to it.
const MAX_PADDING: u64 = 64 << 10;

/// Where a heap's memory is.
struct Extent {
    spans: Vec<AddrRange>,
    metadata: Vec<AddrRange>,
    unread: Vec<AddrRange>,
}

/// Appends `range`, joined to the last one if it starts within that or at its end.
fn append(list: &mut Vec<AddrRange>, range: AddrRange) {
    match list.last_mut() {
        Some(last) if (last.start..=last.end).contains(&range.start) => last.end = last.end.max(range.end),
        _ => list.push(range),
    }
}

fn walk(target: &TargetView<'_>, memory: &Memory, globals: &Globals, visit: &mut dyn FnMut(Span)) -> Option<Extent> {
    let mut spans = Vec::new();
    let mut structures = Vec::new();
    let walked = globals.page_map.walk(memory, target.memory, &globals.classes, &mut |span| {
        append(&mut spans, span.extent.clone());
        append(&mut structures, memory.whole_pages(&(span.descriptor..span.descriptor + 8 * SPAN_WORDS as u64)));
        visit(span);
    })?;
    spans.extend_from_slice(&walked.unread);
    let spans = ranges::merged(spans);
    structures.extend(walked.leaves.iter().map(|leaf| memory.whole_pages(leaf)));
    let metadata = whole_chunks(memory, ranges::merged(structures), &spans);
    Some(Extent { spans, metadata, unread: walked.unread })
}

/// Widens the pages of `structures` to the chunks that they are in, where a gap between spans has the size of those.
fn whole_chunks(memory: &Memory, mut structures: Vec<AddrRange>, spans: &[AddrRange]) -> Vec<AddrRange> {
    let is_chunks = |size: u64| size >= METADATA_CHUNK && size % METADATA_CHUNK <= MAX_PADDING;
    let mut gaps = ranges::without(&memory.anonymous(), spans);
    gaps.retain(|gap| is_chunks(ranges::length(gap)) && ranges::within(&structures, gap.clone()).next().is_some());
    structures.extend(gaps);
    ranges::without(&ranges::merged(structures), spans)
}

fn read_caches(memory: &Memory, globals: &Globals) -> Caches {
    Caches::read(memory, &globals.classes, globals.central, &globals.thread_variables)
}

/// The heap's address space and its usage.
pub(super) fn usage(target: &TargetView<'_>, memory: &Memory, globals: &Globals) -> Option<(Vec<AddrRange>, Usage)> {
    let mut tally = Tally::new(memory);
    let extent = walk(target, memory, globals, &mut |span| tally.add_slab(&span.extent, span.slab, span.handed_out))?;
    tally.add_metadata(&extent.metadata);
    tally.add_unread(&extent.unread);
    tally.subtract_cached(read_caches(memory, globals).bytes());
    let owned = extent.spans.iter().chain(&extent.metadata).map(|range| memory.whole_pages(range));
    let heap = ranges::merged(owned.collect());
    let usage = tally.finish(&heap);
    Some((heap, usage))
}

/// Calls `visit` with each block that the program holds.
pub(super) fn blocks(
    target: &TargetView<'_>,
    globals: &Globals,
    visit: &mut dyn FnMut(AddrRange) -> bool,
) -> Option<BlockListing> {
    let memory = Memory::new(target);
    let classes = &globals.classes;
    let mut spans = Vec::new();
    let mut extent = walk(target, &memory, globals, &mut |span| spans.extend((span.slab.count > 0).then_some(span)))?;

    let is_block = |address: u64, size: u64| {
        let has_block = |span: &Span| span.slab.block_size == size && span.slab.index_of(address).is_some();
        let listed = spans.get(spans.partition_point(|span| span.extent.end <= address));
        listed.is_some_and(has_block)
            || globals.page_map.span_at(&memory, classes, address).as_ref().is_some_and(has_block)
    };
    let caches = read_caches(&memory, globals);
    let (cached, knows_caches) = caches.blocks(&memory, &is_block);

    let mut goes_on = true;
    for span in &spans {
        let Some(mut free) = goes_on.then(|| span.free_blocks(&memory, classes)).flatten() else {
            append(&mut extent.unread, span.extent.clone());
            continue;
        };
        for &block in span.slab.select(&cached) {
            // It may have gone back to its span since.
            let _ = free.insert(block);
        }
        goes_on = free.held().all(&mut *visit);
    }
    let mut metadata = caches.threads;
    metadata.extend(extent.metadata);
    metadata.push(globals.central_lists());
    Some(BlockListing { knows_caches, unread: ranges::merged(extent.unread), metadata: ranges::merged(metadata) })
}
