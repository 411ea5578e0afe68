//! What a census does to the model, and the ledgers that come of it.

use memsampler_capture::MallocMode;
use std::collections::BTreeMap;

use memsampler_census::Reading;
use memsampler_facts::{AddrRange, MILLISECOND};
use memsampler_model::{Origin, Source};
use memsampler_recording::Chunk;
use memsampler_recording::schema::{Ledger, Owner};

use super::Pipeline;
use crate::build::builder::PROCESS_ID;
use crate::footprint::Footprint;
use crate::request::Request;
use crate::sink::Sink;

const LEDGER_SPACING: u64 = 450 * MILLISECOND;
const BLOCKS_PER_CHECK: usize = 200;

impl Pipeline {
    /// Whether the program has made the mapping since the attach. While the budget keeps the hooks off, its call goes unseen.
    fn is_mapped_by_program(&self, origin: Origin) -> bool {
        self.builder.origins.is_call(origin) || self.builder.quality.mappings_unwatched > 0
    }

    pub(super) fn ledger(&self, reading: &Reading) -> Ledger {
        let with_stack = |range: &AddrRange| {
            self.builder
                .model
                .mapped_by(range)
                .filter(|(_, by)| self.is_mapped_by_program(*by))
                .map(|(part, _)| part)
                .collect()
        };
        let time = self.builder.relative(reading.scan.started);
        let emitted_methods = self.builder.origins.code.emitted_methods();
        let mut ledger = Ledger { process: PROCESS_ID, time, emitted_methods, ..reading.ledger(with_stack) };
        // A heap that cannot be read counts as unknown.
        let holder = if ledger.other_allocators.is_empty() { Owner::MallocInUse } else { Owner::Unknown };
        ledger.reassign(self.builder.diagnostics_bytes, holder, Owner::Diagnostics);
        ledger
    }

    pub(super) fn apply_reading(&mut self, mut reading: Reading, sink: &mut dyn Sink) {
        let ledger = self.ledger(&reading);
        self.footprint = Footprint::of(&ledger);
        self.sizes.update(&ledger);
        let mut ledger = Some(ledger);
        for area in reading.scan.areas.iter_mut().filter(|area| area.owner == Owner::Unknown) {
            if self.builder.model.mapped_by(&area.range).any(|(_, by)| self.is_mapped_by_program(by)) {
                area.owner = Owner::OtherMmap;
            }
        }
        let are_calls_sampled = self.builder.quality.mappings_unwatched > 0;
        self.builder.model.reconcile(&reading.scan, |area, source| {
            let source = if source == Source::Unseen && are_calls_sampled { Source::Unsampled } else { source };
            self.builder.origins.of_area(area, source)
        });
        if let Some(due) = ledger.take_if(|ledger| ledger.time >= self.last_ledger_time + LEDGER_SPACING) {
            self.last_ledger_time = due.time;
            // A custom pool's blocks may lie in malloc's heap without a header of malloc's, so they cannot be checked.
            let has_lost_frees = self.is_malloc_in_bursts || self.builder.quality.lost_events > 0;
            if (has_lost_frees || self.follow.malloc == MallocMode::Shim) && self.follow.custom.is_empty() {
                self.request_block_check(&reading);
            }
            sink.chunk(Chunk::Ledger(due));
        }
        self.unwritten_ledger = ledger;
    }

    /// Where frees may go unseen, the allocator's own headers tell of some.
    fn request_block_check(&mut self, reading: &Reading) {
        let mut by_heap: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for block in self.builder.model.next_blocks_to_check(BLOCKS_PER_CHECK) {
            if let Some(heap) = reading.heap_at(block.address) {
                by_heap.entry(heap).or_default().push(block);
            }
        }
        for (heap, blocks) in by_heap {
            self.requests.send(Request::CheckBlocks { heap, blocks });
        }
    }
}
