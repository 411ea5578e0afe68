//! Bounds the live samples of a process, which a leak would otherwise add to for as long as it is watched.
//!
//! Samples of one origin and of about one age are merged into one of them, which then stands for all their bytes. So no
//! total changes. That one is drawn in proportion to its bytes, which keeps the estimate of later frees unbiased.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::block::Block;
use crate::origin::Origin;

/// What is needed of a block to find those that it is merged with.
struct Entry {
    /// Its origin, and whether it is a candidate.
    kind: (Origin, bool),
    time: u64,
    address: u64,
    bytes: i64,
}

/// Divides entries, which are sorted by kind and then youngest first, into runs that are to be merged. A run has at most
/// one part in `resolution` of the bytes that are younger. So young samples and the samples of a small origin stay as
/// they are, and the number of runs grows only with the logarithm of the bytes.
fn runs(entries: &[Entry], resolution: i64) -> impl Iterator<Item = &[Entry]> {
    let of_one_kind = entries.chunk_by(|one, next| one.kind == next.kind);
    of_one_kind.flat_map(move |mut rest| {
        let mut younger = 0i64;
        std::iter::from_fn(move || {
            let room = younger / resolution;
            let mut bytes = rest.first()?.bytes;
            let mut length = 1;
            while let Some(next) = rest.get(length).filter(|next| bytes.saturating_add(next.bytes) <= room) {
                bytes += next.bytes;
                length += 1;
            }
            younger = younger.saturating_add(bytes);
            rest.split_off(..length)
        })
    })
}

pub(super) struct Merger {
    limit: usize,
    /// The number of blocks past which they are next merged. It exceeds the limit only if there are very many origins.
    due_at: usize,
    random: fastrand::Rng,
}

impl Merger {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, due_at: limit, random: fastrand::Rng::with_seed(0) }
    }

    /// Merges the blocks down to half of the limit if they are past it. Returns the addresses of those that are gone.
    pub(super) fn make_room(&mut self, blocks: &mut FxHashMap<u64, Block>) -> Vec<u64> {
        if blocks.len() <= self.due_at {
            return Vec::new();
        }
        let entry = |(&address, block): (&u64, &Block)| Entry {
            kind: (block.charge.origin, block.is_candidate),
            time: block.time,
            address,
            bytes: block.amount.value,
        };
        let mut entries: Vec<Entry> = blocks.iter().map(entry).collect();
        entries.sort_unstable_by_key(|entry| (entry.kind, Reverse(entry.time)));
        let goal = self.limit / 2;
        let mut resolution = goal.max(1) as i64;
        while resolution > 1 && runs(&entries, resolution).count() > goal {
            resolution = resolution * 3 / 4;
        }
        let mut gone = Vec::new();
        for run in runs(&entries, resolution).filter(|run| run.len() > 1) {
            self.merge(blocks, run, &mut gone);
        }
        // Removals leave marks in the table, for which it would otherwise grow.
        *blocks = std::mem::take(blocks).into_iter().collect();
        self.due_at = self.limit.max(blocks.len() + goal);
        gone
    }

    fn merge(&mut self, blocks: &mut FxHashMap<u64, Block>, run: &[Entry], gone: &mut Vec<u64>) {
        let mut members = run.iter().filter_map(|entry| blocks.remove_entry(&entry.address));
        let Some(mut kept) = members.next() else { return };
        let mut sum = kept.1.amount;
        for mut other in members {
            sum += other.1.amount;
            if self.random.f64() * (sum.value as f64) < other.1.amount.value as f64 {
                std::mem::swap(&mut kept, &mut other);
            }
            gone.push(other.0);
        }
        blocks.insert(kept.0, Block { amount: sum, ..kept.1 });
    }
}
