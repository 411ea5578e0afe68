//! Chooses which spans or events of an interval are stored, so that a flood neither fills a recording nor crowds out a
//! rare one.

use std::cmp::Reverse;

#[derive(Clone, Copy)]
struct Quota {
    /// The most unused allowance that can accumulate for a burst.
    burst: usize,
    per_interval: usize,
}

const USUAL: Quota = Quota { burst: 20_000, per_interval: 100 };
/// The quota for one of many processes, since the agent must keep the last minutes of each in little memory.
const SMALL: Quota = Quota { burst: 500, per_interval: 4 };

struct Offer<T> {
    group: usize,
    priority: u64,
    /// How many of its group have a higher priority.
    rank: usize,
    item: T,
}

pub(super) struct Reservoir<T> {
    quota: Quota,
    allowance: usize,
    offers: Vec<Offer<T>>,
    left_out: u64,
}

pub(super) struct Choice<T> {
    pub(super) kept: Vec<T>,
    pub(super) left_out: u64,
}

impl<T> Default for Reservoir<T> {
    fn default() -> Self {
        Self { quota: USUAL, allowance: USUAL.burst, offers: Vec::new(), left_out: 0 }
    }
}

impl<T> Reservoir<T> {
    pub(super) fn make_small(&mut self) {
        self.quota = SMALL;
        self.allowance = self.allowance.min(SMALL.burst);
    }

    /// Offers an item for storing. Each group gets an equal share of the allowance. Within a group, the items of
    /// highest priority are kept, and of equal ones the earliest.
    pub(super) fn offer(&mut self, group: usize, priority: u64, item: T) {
        self.offers.push(Offer { group, priority, rank: 0, item });
        if self.offers.len() > 2 * self.allowance + 256 {
            self.thin();
        }
    }

    fn thin(&mut self) {
        if self.offers.len() > self.allowance {
            self.offers.sort_by_key(|offer| (offer.group, Reverse(offer.priority)));
            for group in self.offers.chunk_by_mut(|one, next| one.group == next.group) {
                group.iter_mut().enumerate().for_each(|(rank, offer)| offer.rank = rank);
            }
            self.offers.sort_by_key(|offer| (offer.rank, Reverse(offer.priority)));
            self.left_out += self.offers.drain(self.allowance..).len() as u64;
        }
    }

    /// Ends an interval: returns the chosen items, and adds the next interval's allowance.
    pub(super) fn take(&mut self) -> Choice<T> {
        self.thin();
        self.allowance = (self.allowance - self.offers.len() + self.quota.per_interval).min(self.quota.burst);
        let kept = std::mem::take(&mut self.offers).into_iter().map(|offer| offer.item).collect();
        Choice { kept, left_out: std::mem::take(&mut self.left_out) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_it_keeps_the_longest_and_the_rare() {
        let mut reservoir = Reservoir::default();
        let mut second = || {
            reservoir.offer(1, 0, 0);
            (1..50_000).for_each(|number| reservoir.offer(2, number * 7 % 50_000, number * 7 % 50_000));
            reservoir.take()
        };
        let first = second();
        let mut next = second();
        assert_eq!((first.kept.len(), first.left_out, next.left_out), (20_000, 30_000, 49_900));
        next.kept.sort_unstable();
        assert!(next.kept.into_iter().eq([0].into_iter().chain(49_901..50_000)));
    }
}
