//! The `malloc-live` and `malloc-peak` metrics.

use memsampler_recording::schema::Metric;
use rustc_hash::FxHashMap;

use crate::book::{Amount, Book, Charge};
use crate::candidates::Candidates;
use crate::origin::Origin;

const MAX_THREADS: usize = 1 << 14;

/// Bounded by the kernel side's table of sampled blocks, but for those whose free was lost.
struct Block {
    charge: Charge,
    size: u64,
    interval: u64,
    time: u64,
}

/// Copying every stack's bytes at each new peak would be too slow. A stack's are saved only when they next change.
#[derive(Default)]
struct Holder {
    live: Amount,
    /// What was live at peak number `saved_for`.
    at_peak: Amount,
    saved_for: u64,
    posted: Amount,
}

impl Holder {
    fn at(&self, peak: u64) -> Amount {
        if self.saved_for == peak { self.at_peak } else { self.live }
    }
}

#[derive(Default)]
pub(crate) struct Heap {
    blocks: FxHashMap<u64, Block>,
    holders: FxHashMap<Origin, Holder>,
    peak_number: u64,
    peak_bytes: i64,
    unposted_peak_time: Option<u64>,
    candidates: Candidates,
    /// Each thread's last freed block, in case its realloc fails.
    last_freed: FxHashMap<u32, (u64, Block)>,
    next_to_show: usize,
    forgotten: Vec<u64>,
    pub(crate) missed_frees: u64,
    pub(crate) dismissed: u64,
}

impl Heap {
    pub(crate) fn allocate(&mut self, book: &mut Book, address: u64, charge: Charge, sample: (u64, u64), time: u64) {
        let (size, interval) = sample;
        // An address that is handed out again was freed, whether or not that was seen.
        if let Some(old) = self.blocks.insert(address, Block { charge, size, interval, time }) {
            self.release_unseen(book, &old);
        }
        self.change(book, charge, Amount::of_sample(size, interval));
        if book.total(Metric::MallocLive) > self.peak_bytes {
            self.peak_bytes = book.total(Metric::MallocLive);
            self.peak_number += 1;
            self.unposted_peak_time = Some(time);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.blocks.len()
    }

    fn take_if(&mut self, address: u64, is_meant: impl Fn(&Block) -> bool) -> Option<Block> {
        self.blocks.get(&address).is_some_and(is_meant).then(|| self.blocks.remove(&address))?
    }

    pub(crate) fn free(&mut self, book: &mut Book, address: u64, time: u64, tid: u32, by_finalizer: bool) {
        let Some(block) = self.take_if(address, |block| block.time <= time) else { return };
        self.release(book, &block);
        if block.time < self.candidates.last_gap {
            self.candidates.found_dead(block.charge.origin.stack);
        }
        if by_finalizer {
            book.post(Metric::MallocFinalized, block.charge, Amount::of_sample(block.size, block.interval));
        }
        if self.last_freed.len() >= MAX_THREADS {
            self.last_freed.clear();
        }
        self.last_freed.insert(tid, (address, block));
    }

    pub(crate) fn keep(&mut self, book: &mut Book, address: u64, tid: u32) {
        if let Some((_, block)) = self.last_freed.remove(&tid).filter(|(freed, _)| *freed == address) {
            self.allocate(book, address, block.charge, (block.size, block.interval), block.time);
        }
    }

    pub(crate) fn vanish(&mut self, book: &mut Book, address: u64, born: u64) {
        if let Some(block) = self.take_if(address, |block| block.time == born) {
            self.release_unseen(book, &block);
            self.forgotten.push(address);
        }
    }

    fn release_unseen(&mut self, book: &mut Book, block: &Block) {
        self.release(book, block);
        if block.time < self.candidates.last_gap {
            self.candidates.found_dead(block.charge.origin.stack);
        } else {
            self.missed_frees += 1;
        }
    }

    pub(crate) fn begin_gap(&mut self, book: &mut Book, time: u64) {
        let last_gap = self.candidates.last_gap;
        let new = self.blocks.values().filter(|block| block.time >= last_gap);
        self.candidates.begin_gap(time, new.map(|block| (block.charge.origin.stack, block.time)));
        self.dismiss(book, |candidates, block| candidates.is_churn(block.charge.origin.stack));
    }

    /// The blocks of a burst that is cut off have had no time to be freed, and so are not even candidates.
    pub(crate) fn finish(&mut self, book: &mut Book, time: u64) {
        let first_born =
            self.blocks.values().map(|block| block.time).filter(|&born| born >= self.candidates.last_gap).min();
        let is_in_burst = self.candidates.is_bursting() && Candidates::is_burst(first_born, time);
        self.dismiss(book, |candidates, block| match block.time < candidates.last_gap {
            true => candidates.is_churn(block.charge.origin.stack),
            false => is_in_burst,
        });
    }

    fn dismiss(&mut self, book: &mut Book, is_dismissed: impl Fn(&Candidates, &Block) -> bool) {
        let dismissed: Vec<(u64, Block)> =
            self.blocks.extract_if(|_, block| is_dismissed(&self.candidates, block)).collect();
        for (address, block) in dismissed {
            self.release(book, &block);
            self.forgotten.push(address);
            self.dismissed += 1;
        }
    }

    pub(crate) fn some_blocks(&mut self, count: usize) -> Vec<(u64, u64, u64)> {
        let start = if self.next_to_show < self.blocks.len() { self.next_to_show } else { 0 };
        self.next_to_show = start + count;
        self.blocks.iter().skip(start).take(count).map(|(&address, block)| (address, block.size, block.time)).collect()
    }

    /// Leaves out the addresses at which a new sample has come since.
    pub(crate) fn take_forgotten(&mut self) -> Vec<u64> {
        self.forgotten.drain(..).filter(|address| !self.blocks.contains_key(address)).collect()
    }

    pub(crate) fn free_all(&mut self, book: &mut Book) {
        for (address, block) in std::mem::take(&mut self.blocks) {
            self.release(book, &block);
            self.forgotten.push(address);
        }
    }

    fn release(&mut self, book: &mut Book, block: &Block) {
        self.change(book, block.charge, -Amount::of_sample(block.size, block.interval));
    }

    fn change(&mut self, book: &mut Book, charge: Charge, amount: Amount) {
        let holder = self.holders.entry(charge.origin).or_default();
        holder.at_peak = holder.at(self.peak_number);
        holder.saved_for = self.peak_number;
        holder.live += amount;
        book.post(Metric::MallocLive, charge, amount);
    }

    /// Posts how the holders at the peak differ from those last posted, and returns the time of a new peak.
    pub(crate) fn post_peak(&mut self, book: &mut Book) -> Option<u64> {
        let time = self.unposted_peak_time.take()?;
        self.holders.retain(|&origin, holder| {
            let mut difference = holder.at(self.peak_number);
            difference += -std::mem::replace(&mut holder.posted, difference);
            if !difference.is_zero() {
                book.post(Metric::MallocPeak, Charge { origin, born: 0 }, difference);
            }
            !(holder.live.is_zero() && holder.posted.is_zero())
        });
        Some(time)
    }
}
