//! What a snapshot will take from the target, and whether the target can spare it.

use anyhow::{Result, ensure};
use memsampler_facts::ledger::{Ledger, Owner};
use memsampler_process::{Cgroup, Process};
use memsampler_views::units::size;

const MIB: u64 = 1 << 20;
/// The runtime takes no more.
pub const MAX_BUFFER: u64 = 4 << 30;

/// The memory that a process can still take.
pub(super) struct Room {
    pub bytes: u64,
    /// Reads as the end of "only 5 MiB is left ...".
    pub place: String,
}

impl Room {
    pub fn of(process: &Process, ledger: &Ledger) -> Self {
        let machine = Self { bytes: ledger.machine_available, place: "on this machine".to_owned() };
        let in_group = Cgroup::tightest_of(process).and_then(|group| {
            let place = format!("below the {} limit of cgroup {}", size(group.limit()?), group.path.display());
            Some(Self { bytes: group.room()?, place })
        });
        in_group.filter(|room| room.bytes < machine.bytes).unwrap_or(machine)
    }
}

pub(super) struct Plan {
    pub heap: u64,
    /// The most that the runtime may take for events that memsampler has not read yet.
    pub buffer: u64,
    /// The most that memsampler may take for the graph.
    pub own_room: u64,
    room: Room,
}

/// The walk of a heap of the smallest objects is twice its size. Where that much would crowd the target, a large heap
/// gets what the backlog usually needs, since memsampler reads during the walk.
fn buffer_for(heap: u64, room: u64) -> u64 {
    let whole = (16 * MIB + 2 * heap).min(MAX_BUFFER);
    let backlog = whole.min(256 * MIB + heap / 4);
    (room / 2).clamp(backlog, whole).next_multiple_of(MIB)
}

impl Plan {
    pub fn new(process: &Process, ledger: &Ledger, buffer: Option<u64>) -> Self {
        let heap = Some(ledger.holding(Owner::GcHeap).footprint()).filter(|&heap| heap > 0).unwrap_or(ledger.rss);
        let room = Room::of(process, ledger);
        let buffer = buffer.unwrap_or_else(|| buffer_for(heap, room.bytes));
        let own = Process::open(std::process::id()).map_or(u64::MAX, |own| Room::of(&own, ledger).bytes);
        let shared = memsampler_census::shared_room(process).map_or(ledger.machine_available, |(room, _)| room);
        // The other half is for the tables beside the graph, and for the target to grow into meanwhile.
        let own_room = (own.min(shared.saturating_sub(buffer)) / 2).max(16 * MIB);
        Self { heap, buffer, own_room, room }
    }

    /// `remedy` says how to go on in spite of a refusal.
    pub fn check(&self, remedy: &str) -> Result<()> {
        // A full collection takes about a tenth of the heap for its own lists, and for regions to compact into.
        let collection = self.heap / 8;
        ensure!(
            self.buffer + collection <= self.room.bytes,
            "it needs up to {} of buffer in the process and {} for the GC, and only {} is left {}, so the process could \
             be killed; {remedy}",
            size(self.buffer),
            size(collection),
            size(self.room.bytes),
            self.room.place
        );
        Ok(())
    }

    /// What to say beforehand.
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
