//! What every rule works from, gathered once.

use std::cell::OnceCell;

use memsampler_recording::schema::{Content, Holding, Metric, Owner, Root};
use rustc_hash::FxHashSet;

use super::drain::Drain;
use super::finding::{CONVINCING, Finding, MIB, claimed};
use super::growth::Growth;
use super::piles::{Pile, Piles};
use super::series::{self, Point, signed};
use super::suspects::{Suspect, suspects};
use crate::frames;
use crate::groups::Group;
use crate::view::View;

pub(super) struct Evidence<'a> {
    pub(super) view: &'a View<'a>,
    /// The largest culprits of live blocks. It is empty if frees were missed for a reason other than gaps.
    pub(super) suspects: Vec<Suspect>,
    pub(super) piles: Piles<'a>,
    /// The bytes in use by the allocators' own count. If one cannot be read, the anonymous memory is added.
    pub(super) malloc_total: Vec<Point>,
    drain: OnceCell<Drain>,
}

/// Where the last look found the sampled blocks of one culprit.
pub(super) struct Fate<'e, 'a> {
    /// The pile that has most of them.
    pub(super) pile: &'e Pile<'a>,
    /// The row of that pile that has most of them.
    pub(super) row: &'a Content,
    /// The bytes that its samples in that pile stand for.
    pub(super) bytes: i64,
    /// The growth of the rows in that pile that have them.
    pub(super) growth: i64,
}

impl Fate<'_, '_> {
    pub(super) fn root(&self) -> Root {
        self.pile.key.0
    }
}

impl<'a> Evidence<'a> {
    pub(super) fn of(view: &'a View<'a>) -> Self {
        let suspects = if view.frees_bypass_shim() { Vec::new() } else { suspects(view) };
        Self { view, suspects, piles: Piles::of(view), malloc_total: malloc_total(view), drain: OnceCell::new() }
    }

    /// The least growth that is a leak without a culprit in the program. A runtime takes less while it warms up.
    pub(super) fn smallest_anonymous_leak(&self) -> i64 {
        self.view.warm_up_bytes(12 * MIB)
    }

    /// The least growth of a runtime's own blocks that is a leak. A warm-up slows down, and loses next to nothing.
    pub(super) fn smallest_runtime_leak(&self, is_lost: bool) -> i64 {
        let shortest = if is_lost { CONVINCING / 3 } else { CONVINCING };
        let is_steady =
            Growth::slope(&series::floor(&self.malloc_total), 0.0).is_some_and(|even| even.observed >= shortest);
        match is_steady {
            true if is_lost => MIB / 2,
            true if !self.view.began_cold() => MIB,
            _ => self.smallest_anonymous_leak(),
        }
    }

    /// Whether a runtime asked for these blocks for its own work.
    pub(super) fn is_runtime_work(&self, group: &Group) -> bool {
        frames::is_runtime_work(self.view.tables, group.stack())
    }

    /// By how much `owner` grew from `since` on, less what `found` claims of it.
    pub(super) fn unclaimed(&self, owner: Owner, since: u64, found: &[Finding]) -> i64 {
        let rise = series::change_since(&series::footprint(self.view, owner), since);
        rise.saturating_sub(claimed(found, owner)).max(0)
    }

    /// How much of `owner`'s `growth` is explained by `found`. A leak that the looks have measured also explains, at its
    /// rate, the time before the first and after the last. The agent looks only once memory has climbed.
    pub(super) fn explained(&self, owner: Owner, found: &[Finding], growth: Growth) -> i64 {
        let all = claimed(found, owner);
        let [first, .., last] = self.piles.looks[..] else { return all };
        let looked = last.time.saturating_sub(first.time).max(1);
        let unseen = growth.observed.saturating_sub(looked);
        let measured = found.iter().filter(|finding| finding.rate.is_some() && finding.observed <= looked);
        let bytes = measured.map(|finding| claimed(std::slice::from_ref(finding), owner)).fold(0, i64::saturating_add);
        all.saturating_add((bytes as f64 * unseen as f64 / looked as f64) as i64)
    }

    /// How much more can have been allocated from `since` on and kept, by the allocators' own count. It is `None` if
    /// there is no such count.
    pub(super) fn unclaimed_in_malloc(&self, since: u64, found: &[Finding]) -> Option<i64> {
        let total = &self.malloc_total;
        let counted = total.last()?.0.checked_sub(total.first()?.0.max(since)).filter(|&time| time > 0)?;
        // A batch may have been in flight at the start.
        let rise = series::change_since(&series::floor(total), since);
        // The last census may be well before the end, and the first after the start.
        let scaled = rise as f64 * self.view.to.saturating_sub(since).max(counted) as f64 / counted as f64;
        let fall = series::change_since(total, since).min(0);
        let by_samples = self.drain.get_or_init(|| Drain::of(self.view)).since(since);
        let drained = self.piles.drained_from_malloc().max(by_samples);
        let gross = (scaled as i64).max(fall.saturating_add(drained).saturating_add(rise));
        Some(gross.saturating_sub(claimed(found, Owner::MallocInUse)).max(0))
    }

    /// The lasting growth of the allocators' own count.
    pub(super) fn malloc_growth(&self) -> Option<Growth> {
        Growth::lasting(&self.malloc_total).or_else(|| Growth::lasting(&series::without_dips(&self.malloc_total)))
    }

    /// The live bytes that the query hides, scaled up to the whole time.
    pub(super) fn hidden_in_malloc(&self) -> i64 {
        (self.view.left_out(Metric::MallocLive).value as f64 / self.view.coverage.share()) as i64
    }

    /// Where the last look found the blocks of `group`, if it found any.
    pub(super) fn fate(&self, group: &Group) -> Option<Fate<'_, 'a>> {
        let stacks: FxHashSet<u32> = group.rows.iter().map(|row| row.stack).collect();
        let born_in = |row: &Content| {
            let births = row.births.iter().filter(|birth| stacks.contains(&birth.stack));
            births.map(|birth| signed(birth.bytes)).fold(0, i64::saturating_add)
        };
        let fates = self.piles.piles.iter().filter_map(|pile| {
            let rows = pile.rows.iter().map(|&(row, change)| (row, change, born_in(row)));
            let rows: Vec<_> = rows.filter(|&(_, _, born)| born > 0).collect();
            let row = rows.iter().max_by_key(|&&(row, _, born)| (row.fate() == pile.key.0, born))?.0;
            let bytes = rows.iter().map(|&(_, _, born)| born).fold(0, i64::saturating_add);
            let growth = rows.iter().map(|&(_, change, _)| change).fold(0, i64::saturating_add);
            Some(Fate { pile, row, bytes, growth })
        });
        // A batch in flight is held, and may be larger than what earlier batches have lost.
        let weight = |fate: &Fate<'_, '_>| fate.bytes.saturating_mul(if fate.root() == Root::Lost { 20 } else { 1 });
        fates.max_by_key(weight)
    }
}

fn malloc_total(view: &View<'_>) -> Vec<Point> {
    let has_others = view.other_allocators().is_some();
    series::of_ledgers(view, |ledger| {
        // A leaked block may never be touched, so this goes by its size and not by its resident pages.
        let counted = ledger.holding(Owner::MallocInUse).committed;
        if has_others {
            let mapped = [Owner::OtherMmap, Owner::Unknown].map(|owner| Holding::needed(&ledger.holding(owner)));
            return Some(mapped.into_iter().fold(counted, u64::saturating_add));
        }
        ledger.malloc.filter(|malloc| malloc.unread <= counted / 100).map(|_| counted)
    })
}
