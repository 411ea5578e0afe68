//! Chooses which spans or events of an interval are stored, so that a flood neither fills a recording nor hides a rare one.

use std::cmp::Reverse;

#[derive(Clone, Copy)]
struct Room {
    /// What can be saved up for a burst.
    most: usize,
    per_interval: usize,
}

const USUAL: Room = Room { most: 20_000, per_interval: 100 };
/// The agent keeps the last minutes of each process in little memory.
const SMALL: Room = Room { most: 500, per_interval: 4 };

struct Offer<T> {
    group: usize,
    worth: u64,
    /// How many of its group are worth more.
    rank: usize,
    item: T,
}

pub(super) struct Shelf<T> {
    room: Room,
    allowance: usize,
    offers: Vec<Offer<T>>,
    left_out: u64,
}

pub(super) struct Choice<T> {
    pub(super) kept: Vec<T>,
    pub(super) left_out: u64,
}

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self { room: USUAL, allowance: USUAL.most, offers: Vec::new(), left_out: 0 }
    }
}

impl<T> Shelf<T> {
    pub(super) fn make_small(&mut self) {
        self.room = SMALL;
        self.allowance = self.allowance.min(SMALL.most);
    }

    /// The groups get equal shares. Within one, those of most worth are kept, and of equal ones the first.
    pub(super) fn offer(&mut self, group: usize, worth: u64, item: T) {
        self.offers.push(Offer { group, worth, rank: 0, item });
        if self.offers.len() > 2 * self.allowance + 256 {
            self.thin();
        }
    }

    fn thin(&mut self) {
        if self.offers.len() > self.allowance {
            self.offers.sort_by_key(|offer| (offer.group, Reverse(offer.worth)));
            for group in self.offers.chunk_by_mut(|one, next| one.group == next.group) {
                group.iter_mut().enumerate().for_each(|(rank, offer)| offer.rank = rank);
            }
            self.offers.sort_by_key(|offer| (offer.rank, Reverse(offer.worth)));
            self.left_out += self.offers.drain(self.allowance..).len() as u64;
        }
    }

    /// Ends an interval.
    pub(super) fn take(&mut self) -> Choice<T> {
        self.thin();
        self.allowance = (self.allowance - self.offers.len() + self.room.per_interval).min(self.room.most);
        let kept = std::mem::take(&mut self.offers).into_iter().map(|offer| offer.item).collect();
        Choice { kept, left_out: std::mem::take(&mut self.left_out) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_it_keeps_the_longest_and_the_rare() {
        let mut shelf = Shelf::default();
        let mut second = || {
            shelf.offer(1, 0, 0);
            (1..50_000).for_each(|number| shelf.offer(2, number * 7 % 50_000, number * 7 % 50_000));
            shelf.take()
        };
        let first = second();
        let mut next = second();
        assert_eq!((first.kept.len(), first.left_out, next.left_out), (20_000, 30_000, 49_900));
        next.kept.sort_unstable();
        assert!(next.kept.into_iter().eq([0].into_iter().chain(49_901..50_000)));
    }
}
