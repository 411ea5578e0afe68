//! Finds the sizes of block that pile up in a heap, from surveys of its blocks at different times.

use std::collections::BTreeMap;
use std::ops::Range;

use memsampler_facts::units;

/// Sizes are told apart exactly up to this many bytes, and to an eighth beyond.
const LARGEST_EXACT: u64 = 512;
/// All blocks from this size on count together, since one buffer that keeps growing moves from size to size.
const LARGE: u64 = 256 << 10;
/// Less growth than this in all may be chance.
const SMALLEST_GROWTH: u64 = 48 << 10;
const MAX_SURVEYS: usize = 8;

/// The bytes in a heap's blocks, by their size.
#[derive(Debug, Clone, Default)]
pub struct BlockSizes(BTreeMap<u64, u64>);

/// The sizes that count together with `size`.
fn class_of(size: u64) -> Range<u64> {
    match size {
        0..=LARGEST_EXACT => size..size + 1,
        LARGE.. => LARGE..u64::MAX,
        _ => {
            let step = 1 << (size.ilog2() - 3);
            size / step * step..size / step * step + step
        }
    }
}

impl BlockSizes {
    /// Adds a block with this many usable bytes.
    pub fn add(&mut self, size: u64) {
        let bytes = self.0.entry(class_of(size).start).or_default();
        *bytes = bytes.saturating_add(size);
    }

    /// Whether it has no block.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Blocks that pile up.
#[derive(Debug, Clone, PartialEq)]
pub struct Pileup {
    /// The sizes that a program asks for to get such blocks.
    pub sizes: Range<u64>,
    /// The bytes a second that they gain.
    pub rate: f64,
}

/// An allocator rounds a request up by 16 bytes or by a fifth of the block at most, and small ones to its smallest block.
fn requests_for(class: u64) -> Range<u64> {
    let start = if class <= 32 { 0 } else { class - (class / 5).max(15) };
    start..if class == LARGEST_EXACT { class_of(class + 1).end } else { class_of(class).end }
}

/// Some surveys of one heap: the first, the latest, and a few between.
#[derive(Default)]
pub struct SizeHistory(Vec<(u64, BlockSizes)>);

impl SizeHistory {
    /// Adds a survey that was made at `time`.
    pub fn add(&mut self, time: u64, sizes: BlockSizes) {
        if self.0.len() >= MAX_SURVEYS {
            self.0.remove(1);
        }
        self.0.push((time, sizes));
    }

    /// The sizes that keep growing, in at most `most` ranges.
    pub fn pileups(&self, most: usize) -> Vec<Pileup> {
        let Some(last) = self.0.len().checked_sub(1).filter(|&last| last >= 2) else { return Vec::new() };
        // The latest surveys show a leak that has just begun, and the whole time one that is slow or comes in steps.
        let mut rates = self.rates([0, last / 2, last]);
        rates.extend(self.rates([last - 2, last - 1, last]));
        let total: f64 = rates.values().sum();
        let notable = rates.into_iter().filter(|&(_, rate)| rate >= total / 100.0);
        joined(notable.map(|(class, rate)| Pileup { sizes: requests_for(class), rate }).collect(), most)
    }

    /// The rate of each class that has grown from each of these surveys to the next.
    fn rates(&self, surveys: [usize; 3]) -> BTreeMap<u64, f64> {
        let [(start, first), (_, middle), (end, last)] = surveys.map(|index| &self.0[index]);
        let growth = |(&class, &bytes): (&u64, &u64)| {
            let [before, between] = [first, middle].map(|sizes| sizes.0.get(&class).copied().unwrap_or(0));
            let smaller_rise = between.checked_sub(before)?.min(bytes.checked_sub(between)?);
            (smaller_rise > (bytes - before) / 16).then_some((class, bytes - before))
        };
        let grown: Vec<(u64, u64)> = last.0.iter().filter_map(growth).collect();
        let total = grown.iter().map(|(_, bytes)| *bytes).fold(0, u64::saturating_add);
        let seconds = units::seconds(end.saturating_sub(*start).max(1));
        let rates = grown.into_iter().map(|(class, bytes)| (class, bytes as f64 / seconds));
        rates.filter(|_| total >= SMALLEST_GROWTH).collect()
    }
}

/// Joins the ranges that overlap, and then the closest until there are at most `most`. `pileups` is in order of size.
fn joined(mut pileups: Vec<Pileup>, most: usize) -> Vec<Pileup> {
    let distance = |pair: &[Pileup]| pair[1].sizes.start as f64 / pair[0].sizes.end as f64;
    loop {
        let closest = pileups.windows(2).map(distance).enumerate().min_by(|one, other| one.1.total_cmp(&other.1));
        let Some((index, _)) = closest.filter(|&(_, distance)| distance <= 1.0 || pileups.len() > most) else {
            return pileups;
        };
        let next = pileups.remove(index + 1);
        pileups[index].sizes.end = next.sizes.end;
        pileups[index].rate += next.rate;
    }
}

#[cfg(test)]
mod tests {
    use memsampler_facts::SECOND;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// `blocks` gives the usable size and the number of each kind of block at a second.
    fn pileups(seconds: &[u64], blocks: impl Fn(u64) -> Vec<(u64, u64)>) -> Vec<Pileup> {
        let mut history = SizeHistory::default();
        for &second in seconds {
            let mut sizes = BlockSizes::default();
            blocks(second).into_iter().for_each(|(size, count)| (0..count).for_each(|_| sizes.add(size)));
            history.add(second * SECOND, sizes);
        }
        history.pileups(4)
    }

    #[test]
    fn a_leak_stands_out_from_work_in_flight_and_from_a_drain() {
        let found =
            pileups(&[0, 2, 4], |t| vec![(152, 260 * t), (16_392, [9, 30, 4][t as usize / 2]), (40, 9000 - 2000 * t)]);
        assert_eq!(found, [Pileup { sizes: 122..153, rate: 260.0 * 152.0 }]);
    }

    #[test]
    fn one_step_and_a_trickle_are_no_pileup() {
        assert_eq!(pileups(&[0, 2, 4], |t| vec![(152, if t > 0 { 9000 + t } else { 0 }), (72, 10 * t)]), []);
    }

    #[test]
    fn a_buffer_that_keeps_growing_piles_up() {
        assert!(pileups(&[0, 2, 4], |t| vec![((t + 1) << 20, 1)])[0].sizes.contains(&(9 << 20)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 32, ..Default::default() })]

        #[test]
        fn every_size_that_leaks_is_aimed_at(requests in prop::collection::vec(1..40_000u64, 1..12), is_glibc: bool) {
            let usable = |request: u64| match is_glibc {
                true => ((request + 8).next_multiple_of(16) - 8).max(24),
                false => request.next_multiple_of((request.next_power_of_two() / 8).max(16)),
            };
            let found = pileups(&[0, 2, 4], |t| requests.iter().map(|&one| (usable(one), t * (40_000 / usable(one)).max(1))).collect());
            prop_assert!(found.len() <= 4);
            for request in &requests {
                prop_assert!(found.iter().any(|pileup| pileup.sizes.contains(request)), "{request}: {found:?}");
            }
        }
    }
}
