//! What a snapshot will take from the target, and whether the target can spare it.

use anyhow::{Result, ensure};
use memsampler_facts::ledger::{Ledger, Owner};
use memsampler_facts::units::size;
use memsampler_process::{Headroom, Process};

const MIB: u64 = 1 << 20;
/// The largest buffer that the runtime accepts.
pub const MAX_BUFFER: u64 = 4 << 30;

pub(super) struct Plan {
    pub heap: u64,
    /// The most that the runtime may take for events that memsampler has not read yet.
    pub buffer: u64,
    /// The most that memsampler may take for the graph.
    pub graph_limit: u64,
    headroom: Headroom,
}

/// A full collection takes about a tenth of the heap for its own lists, and for regions to compact into.
fn collection_bytes(heap: u64) -> u64 {
    heap / 8
}

/// Sizes the runtime's buffer. The events of a walk take up to twice the heap's size, if all objects are of the
/// smallest size. If the target cannot spare that much, a large heap gets only what the unread backlog usually needs,
/// since memsampler reads during the walk.
fn buffer_for(heap: u64, spare: u64) -> u64 {
    let whole = (16 * MIB + 2 * heap).min(MAX_BUFFER).next_multiple_of(MIB);
    let backlog = whole.min(256 * MIB + heap / 4).next_multiple_of(MIB);
    (spare.saturating_sub(collection_bytes(heap)) / MIB * MIB).clamp(backlog, whole)
}

impl Plan {
    pub fn new(process: &Process, ledger: &Ledger, buffer: Option<u64>) -> Self {
        let heap = Some(ledger.holding(Owner::GcHeap).footprint()).filter(|&heap| heap > 0).unwrap_or(ledger.rss);
        let headroom = Headroom::of(process);
        let buffer = buffer.unwrap_or_else(|| buffer_for(heap, headroom.spare()));
        // The tables beside the graph take about as much again.
        let own_left = Process::open(std::process::id()).map_or(u64::MAX, |own| Headroom::of(&own).left);
        let shared_left = Headroom::shared_with(process).left.saturating_sub(buffer);
        let graph_limit = (own_left / 2).min(shared_left / 4);
        Self { heap, buffer, graph_limit, headroom }
    }

    /// Fails if the target cannot spare the memory. `remedy` tells the user how to go on anyway.
    pub fn check(&self, remedy: &str) -> Result<()> {
        let collection = collection_bytes(self.heap);
        ensure!(
            self.buffer + collection <= self.headroom.spare(),
            "it needs up to {} of buffer in the process and {} for the GC, but {}; {remedy}",
            size(self.buffer),
            size(collection),
            self.headroom
        );
        Ok(())
    }

    /// The message that tells the user beforehand what the snapshot will cost.
    pub fn notice(&self, collections: u32) -> String {
        format!(
            "the snapshot forces {}, and every managed thread waits while the {} heap is walked; it needs up to {} of \
             buffer in the process",
            if collections == 1 { "a blocking GC".to_owned() } else { format!("{collections} blocking GCs") },
            size(self.heap),
            size(self.buffer)
        )
    }
}
