//! What a census does to the model, and the ledgers that come of it.

use memsampler_allocators::glibc::heap::{BlockProbe, BlockState};
use memsampler_capture::MallocMode;
use memsampler_census::Reading;
use memsampler_facts::{AddrRange, Change, MILLISECOND};
use memsampler_model::{Origin, Source};
use memsampler_process::now;
use memsampler_recording::Chunk;
use memsampler_recording::schema::{Ledger, Owner};

use super::{Fact, Pipeline};
use crate::Sink;
use crate::journal::PROCESS_ID;

const LEDGER_SPACING: u64 = 450 * MILLISECOND;
const BLOCKS_PER_CHECK: usize = 200;

impl Pipeline {
    /// For a mapping that is new since the attach. While the budget keeps the hooks off, its call goes unseen.
    fn is_mapped_by_program(&self, origin: Origin) -> bool {
        self.journal.origins.is_call(origin) || self.journal.quality.mappings_unwatched > 0
    }

    pub(super) fn ledger(&self, reading: &Reading) -> Ledger {
        let with_stack = |span: &AddrRange| {
            self.journal
                .model
                .mapped_by(span)
                .filter(|(_, by)| self.is_mapped_by_program(*by))
                .map(|(part, _)| part)
                .collect()
        };
        let time = self.journal.relative(reading.survey.started);
        let emitted_methods = self.journal.origins.code.emitted_methods();
        let mut ledger = Ledger { process: PROCESS_ID, time, emitted_methods, ..reading.ledger(with_stack) };
        // Another allocator's heap cannot be read, and counts as unknown.
        let holder = if ledger.other_allocators.is_empty() { Owner::MallocInUse } else { Owner::Unknown };
        ledger.reassign(self.journal.kept_for_us, holder, Owner::Diagnostics);
        ledger
    }

    pub(super) fn apply_reading(&mut self, mut reading: Reading, sink: &mut impl Sink) {
        let mut ledger = Some(self.ledger(&reading));
        for area in reading.survey.areas.iter_mut().filter(|area| area.owner == Owner::Unknown) {
            if self.journal.model.mapped_by(&area.span).any(|(_, by)| self.is_mapped_by_program(by)) {
                area.owner = Owner::OtherMmap;
            }
        }
        let are_calls_sampled = self.journal.quality.mappings_unwatched > 0;
        self.journal.model.reconcile(&reading.survey, |area, source| {
            let source = if source == Source::Unseen && are_calls_sampled { Source::Unsampled } else { source };
            self.journal.origins.of_area(area, source)
        });
        if let Some(due) = ledger.take_if(|ledger| ledger.time >= self.ledger_time + LEDGER_SPACING) {
            self.ledger_time = due.time;
            // A pool's blocks may lie in glibc's heap, and have no header of glibc's.
            let has_lost_frees = self.bursting || self.journal.quality.lost_events > 0;
            if (has_lost_frees || self.follow.malloc == MallocMode::Shim) && self.follow.custom.is_empty() {
                self.check_blocks(&reading);
            }
            sink.chunk(Chunk::Ledger(due));
        }
        self.unwritten_ledger = ledger;
    }

    /// Where frees may go unseen, glibc's own headers tell of some. The news waits its turn behind any free that was seen.
    fn check_blocks(&mut self, reading: &Reading) {
        let Ok(probe) = BlockProbe::open(&self.process) else { return };
        for (address, size, born) in self.journal.model.some_blocks(BLOCKS_PER_CHECK) {
            if reading.is_glibc_heap(address) && probe.state(address, size) == BlockState::Freed {
                self.queue.push(now(), Fact::Change(Change::Vanished { address, born }, None));
            }
        }
    }
}
