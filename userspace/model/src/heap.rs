//! The `malloc-live` and `malloc-peak` metrics.

use memsampler_recording::schema::Metric;
use rustc_hash::FxHashMap;

use crate::Origin;
use crate::book::{Amount, Book, Charge};

/// Bounded by the kernel side's table of sampled blocks.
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
}

impl Heap {
    pub(crate) fn allocate(&mut self, book: &mut Book, address: u64, charge: Charge, sample: (u64, u64), time: u64) {
        let (size, interval) = sample;
        // An address that is handed out again was freed, whether or not that was seen.
        if let Some(old) = self.blocks.insert(address, Block { charge, size, interval, time }) {
            self.release(book, &old);
        }
        self.change(book, charge, Amount::of_sample(size, interval));
        if book.total(Metric::MallocLive) > self.peak_bytes {
            self.peak_bytes = book.total(Metric::MallocLive);
            self.peak_number += 1;
            self.unposted_peak_time = Some(time);
        }
    }

    pub(crate) fn free(&mut self, book: &mut Book, address: u64, time: u64, by_finalizer: bool) {
        if self.blocks.get(&address).is_some_and(|block| block.time <= time)
            && let Some(block) = self.blocks.remove(&address)
        {
            self.release(book, &block);
            if by_finalizer {
                book.post(Metric::MallocFinalized, block.charge, Amount::of_sample(block.size, block.interval));
            }
        }
    }

    pub(crate) fn free_all(&mut self, book: &mut Book) {
        std::mem::take(&mut self.blocks).values().for_each(|block| self.release(book, block));
    }

    fn release(&mut self, book: &mut Book, block: &Block) {
        self.change(book, block.charge, -Amount::of_sample(block.size, block.interval));
    }

    fn change(&mut self, book: &mut Book, charge: Charge, amount: Amount) {
        let holder = self.holders.entry(charge.origin).or_default();
        (holder.at_peak, holder.saved_for) = (holder.at(self.peak_number), self.peak_number);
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
