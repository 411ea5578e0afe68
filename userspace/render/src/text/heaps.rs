//! A line for each heap, under the ledger.

use memsampler_analysis::{descriptions, printable};
use memsampler_facts::heaps::{AllocatorState, GcState};
use memsampler_facts::ledger::Ledger;
use memsampler_facts::units::size;

use super::page::Page;

/// A recording may claim any number of heaps.
const MAX_HEAPS: usize = 6;
/// A smaller figure is not worth its words.
const MIN_SHOWN: u64 = 1 << 20;

pub(super) fn heaps(page: &mut Page, ledger: &Ledger) {
    for heap in ledger.gc_heaps.iter().take(MAX_HEAPS) {
        page.paragraph("  heap      ", &gc_heap(heap));
    }
    let is_notable = |heap: &&AllocatorState| heap.in_use.max(heap.free_resident) >= MIN_SHOWN;
    for heap in ledger.allocators.iter().filter(is_notable).take(MAX_HEAPS) {
        page.paragraph("  malloc    ", &allocator(heap));
    }
    // An older recording has only the names of the allocators that it could not read.
    let older = descriptions::other_allocators(ledger).filter(|_| ledger.unread_heaps.is_empty());
    for sentence in ledger.unread_heaps.iter().take(MAX_HEAPS).chain(&older) {
        page.paragraph("  not read  ", &printable(sentence));
    }
}

fn gc_heap(heap: &GcState) -> String {
    let mut text = printable(&heap.runtime).to_string();
    if !heap.collector.is_empty() {
        text += &format!(" ({})", printable(&heap.collector));
    }
    text += &format!(": {} used of {}", size(heap.used), size(heap.committed));
    let live = heap.live.filter(|&live| live != heap.used);
    text + &figures([(live, "live at the last full GC"), (heap.external, "outside"), (heap.limit, "at most")])
}

fn allocator(heap: &AllocatorState) -> String {
    let name = printable(&heap.name);
    let parts = figures([(Some(heap.trimmable), "trimmable"), (heap.cached, "cached"), (heap.metadata, "metadata")]);
    let parts = parts.strip_prefix(", ").map(|parts| format!(" ({parts})")).unwrap_or_default();
    format!("{name}: {} in use, {} free in RAM{parts}", size(heap.in_use), size(heap.free_resident))
}

/// Each figure that is worth showing, after a comma.
fn figures(figures: [(Option<u64>, &str); 3]) -> String {
    let shown =
        figures.into_iter().filter_map(|(bytes, what)| Some((bytes.filter(|&bytes| bytes >= MIN_SHOWN)?, what)));
    shown.map(|(bytes, what)| format!(", {} {what}", size(bytes))).collect()
}
