//! The `malloc-live` and `malloc-peak` metrics.

mod block;
mod merging;
pub(crate) mod unwatched;

use memsampler_recording::schema::Metric;
use rustc_hash::FxHashMap;

use crate::candidates::Candidates;
use crate::deltas::{Amount, Charge, MetricDeltas};
use crate::origin::Origin;
use block::Block;
use merging::Merger;

const MAX_THREADS: usize = 1 << 14;

/// The bytes of one origin, now and at the peak. Copying every origin's bytes at each new peak would be too slow, so
/// they are saved only when they next change.
#[derive(Default)]
struct OriginUsage {
    live: Amount,
    /// What was live at peak number `saved_for`.
    at_peak: Amount,
    saved_for: u64,
    reported: Amount,
}

impl OriginUsage {
    fn at(&self, peak: u64) -> Amount {
        if self.saved_for == peak { self.at_peak } else { self.live }
    }
}

#[derive(Default)]
pub(crate) struct Heap {
    blocks: FxHashMap<u64, Block>,
    /// How many samples the blocks stand for.
    pub(crate) samples: i64,
    usage_by_origin: FxHashMap<Origin, OriginUsage>,
    peak_number: u64,
    peak_bytes: i64,
    unreported_peak_time: Option<u64>,
    pub(crate) candidates: Candidates,
    /// Some of the candidates that were dismissed as churn. A stack may free most of its blocks and leak the rest.
    doubtful: FxHashMap<u64, Block>,
    /// Each thread's last freed block, in case its realloc fails.
    last_freed: FxHashMap<u32, (u64, Block)>,
    merger: Option<Merger>,
    next_to_check: usize,
    forgotten: Vec<u64>,
    pub(crate) missed_frees: u64,
    pub(crate) dismissed: u64,
}

impl Heap {
    /// Past `max_blocks`, old samples are merged.
    pub(crate) fn new(max_blocks: Option<usize>) -> Self {
        Self { merger: max_blocks.map(Merger::new), ..Self::default() }
    }

    pub(crate) fn allocate(
        &mut self,
        deltas: &mut MetricDeltas,
        address: u64,
        charge: Charge,
        sample: (u64, Amount),
        time: u64,
    ) {
        let (size, amount) = sample;
        let is_candidate = self.candidates.is_in_gap;
        let block = Block { charge, size, amount, time, is_candidate, fingerprint: None, is_confirmed: false };
        // An address that is handed out again was freed, whether or not that was seen.
        if !self.doubtful.is_empty() {
            self.doubtful.remove(&address);
        }
        if let Some(old) = self.blocks.remove(&address) {
            self.release_unseen(deltas, &old);
        }
        if is_candidate {
            self.candidates.add(block.stack());
            if self.candidates.is_churn(block.stack()) {
                return self.keep_as_doubtful(address, block);
            }
        }
        self.blocks.insert(address, block);
        self.change(deltas, charge, amount);
        if deltas.total(Metric::MallocLive) > self.peak_bytes {
            self.peak_bytes = deltas.total(Metric::MallocLive);
            self.peak_number += 1;
            self.unreported_peak_time = Some(time);
        }
        if let Some(merger) = &mut self.merger {
            self.forgotten.extend(merger.make_room(&mut self.blocks));
        }
    }

    fn take_if(&mut self, address: u64, matches: impl Fn(&Block) -> bool) -> Option<Block> {
        if self.blocks.get(&address).is_some_and(matches) { self.blocks.remove(&address) } else { None }
    }

    pub(crate) fn free(&mut self, deltas: &mut MetricDeltas, address: u64, time: u64, tid: u32, by_finalizer: bool) {
        let Some(block) = self.take_if(address, |block| block.time <= time) else { return };
        self.release(deltas, &block);
        if block.is_candidate {
            self.candidates.count_freed(block.stack());
        }
        if by_finalizer {
            deltas.add(Metric::MallocFinalized, block.charge, block.amount);
        }
        if self.last_freed.len() >= MAX_THREADS {
            self.last_freed.clear();
        }
        self.last_freed.insert(tid, (address, block));
    }

    pub(crate) fn undo_free(&mut self, deltas: &mut MetricDeltas, address: u64, tid: u32) {
        if let Some((_, block)) = self.last_freed.remove(&tid).filter(|(freed, _)| *freed == address) {
            self.allocate(deltas, address, block.charge, (block.size, block.amount), block.time);
        }
    }

    pub(crate) fn remove_stale(&mut self, deltas: &mut MetricDeltas, address: u64, born: u64) {
        if self.doubtful.get(&address).is_some_and(|block| block.time == born) {
            self.doubtful.remove(&address);
        }
        if let Some(block) = self.take_if(address, |block| block.time == born) {
            self.release_unseen(deltas, &block);
            self.forgotten.push(address);
        }
    }

    fn release_unseen(&mut self, deltas: &mut MetricDeltas, block: &Block) {
        self.release(deltas, block);
        if block.is_candidate {
            self.candidates.count_freed(block.stack());
        } else {
            self.missed_frees += 1;
        }
    }

    /// Returns the addresses of the blocks that were dropped with no free seen, except those at which a new sample has
    /// come since.
    pub(crate) fn take_forgotten(&mut self) -> Vec<u64> {
        self.forgotten.drain(..).filter(|address| !self.blocks.contains_key(address)).collect()
    }

    pub(crate) fn free_all(&mut self, deltas: &mut MetricDeltas) {
        self.doubtful.clear();
        for (address, block) in std::mem::take(&mut self.blocks) {
            self.release(deltas, &block);
            self.forgotten.push(address);
        }
    }

    fn release(&mut self, deltas: &mut MetricDeltas, block: &Block) {
        self.change(deltas, block.charge, -block.amount);
    }

    fn change(&mut self, deltas: &mut MetricDeltas, charge: Charge, amount: Amount) {
        let usage = self.usage_by_origin.entry(charge.origin).or_default();
        usage.at_peak = usage.at(self.peak_number);
        usage.saved_for = self.peak_number;
        usage.live += amount;
        self.samples += amount.samples;
        deltas.add(Metric::MallocLive, charge, amount);
    }

    /// Adds to `malloc-peak` how each origin's bytes at the peak differ from those last reported. Returns the time of
    /// the peak if it is new.
    pub(crate) fn report_peak(&mut self, deltas: &mut MetricDeltas) -> Option<u64> {
        let time = self.unreported_peak_time.take()?;
        self.usage_by_origin.retain(|&origin, usage| {
            let at_peak = usage.at(self.peak_number);
            let mut difference = at_peak;
            difference += -usage.reported;
            usage.reported = at_peak;
            if !difference.is_zero() {
                deltas.add(Metric::MallocPeak, Charge { origin, born: 0 }, difference);
            }
            !(usage.live.is_zero() && usage.reported.is_zero())
        });
        Some(time)
    }
}
