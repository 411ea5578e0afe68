//! The contents of the heaps, grouped by what holds them, over the looks of a range.

use std::cmp::Reverse;

use memsampler_recording::schema::{Content, Contents, Metric, Owner, Root};
use rustc_hash::{FxHashMap, FxHashSet};

use super::finding::Subject;
use super::series::{Point, signed};
use crate::contents::{FEWEST_CANDIDATES, FEWEST_DOUBTFUL};
use crate::descriptors;
use crate::groups::{self, Group};
use crate::rows::{Row, Sum};
use crate::view::View;

/// Whoever allocated less than this share of a pile is not its culprit.
const SMALLEST_SHARE: f64 = 0.05;

/// Less than this may be lost once, by chance.
const SMALLEST_LOSS: i64 = 64 << 10;

/// A root's kind and its name. Threads and handles come and go, so for those it is the first of the user's types.
pub(super) type PileKey<'a> = (Root, &'a str);

/// The blocks that only dead objects without a finalizer point to. No second look has confirmed them, so they may
/// include new blocks at old addresses.
pub(super) const ABANDONED: PileKey<'static> = (Root::Lost, "abandoned");

fn key_of(row: &Content) -> PileKey<'_> {
    let name = match row.fate() {
        Root::Global => row.holder.first(),
        Root::Lost if row.is_abandoned => return ABANDONED,
        Root::Lost | Root::Garbage | Root::FinalizerQueue => None,
        _ => row.holder.iter().skip(1).find(|step| descriptors::is_own_type(step)),
    };
    (row.fate(), name.map_or("", String::as_str))
}

/// The types of native block of which a good part of the growth is lost. A stale pointer hides a lost block for a while,
/// so the rest of such a type's growth that no known root holds is taken to be lost too.
fn types_being_lost<'a>(first: &'a Contents, last: &'a Contents) -> FxHashSet<&'a str> {
    let [before, after] = [first, last].map(|look| sums(look, |row| (row.root(), row.type_name.as_str())));
    let change = |key| after.get(&key).unwrap_or(&0).saturating_sub(*before.get(&key).unwrap_or(&0));
    let is_being_lost = |name| change((Root::Lost, name)) >= (change((Root::Unknown, name)) / 8).max(SMALLEST_LOSS);
    after.keys().filter(|key| key.0 == Root::Lost && is_being_lost(key.1)).map(|key| key.1).collect()
}

/// All that one root holds.
pub(super) struct Pile<'a> {
    pub(super) key: PileKey<'a>,
    /// Its bytes at each look.
    pub(super) sizes: Vec<Point>,
    /// Its rows at the last look, each with its change since the first. Those that grew most come first.
    pub(super) rows: Vec<(&'a Content, i64)>,
}

/// The piles of a range. There are none if it has no look.
#[derive(Default)]
pub(super) struct Piles<'a> {
    pub(super) looks: Vec<&'a Contents>,
    /// Those that grew most come first, and then the largest.
    pub(super) piles: Vec<Pile<'a>>,
    /// The change of each type among the blocks and objects that are held or lost.
    type_changes: FxHashMap<(i32, &'a str), i64>,
}

fn is_dead(root: Root) -> bool {
    matches!(root, Root::Garbage | Root::FinalizerQueue)
}

/// The looks of the range that read nearly everything.
fn usable_looks<'a>(view: &View<'a>) -> Vec<&'a Contents> {
    let is_whole = |look: &&Contents| {
        signed(look.unread) <= look.rows.iter().map(|row| signed(row.bytes)).fold(0, i64::saturating_add) / 5
    };
    let looks: Vec<&Contents> = view.looks().filter(|look| !look.is_cut_short).filter(is_whole).collect();
    // A look that a collection has disturbed may count objects twice, and one that met a table as it was resized
    // misses the path to all that is in it.
    let knows_garbage = looks.iter().any(|look| look.knows_garbage);
    let has_paths = |look: &Contents| {
        let bytes = sums(look, |row| row.root() == Root::Unknown);
        bytes.get(&true) <= bytes.get(&false)
    };
    let is_undisturbed = |look: &&Contents| look.knows_garbage == knows_garbage && has_paths(look);
    let undisturbed: Vec<&Contents> = looks.iter().copied().filter(is_undisturbed).collect();
    if undisturbed.len() >= (looks.len() / 2).max(2) { undisturbed } else { looks }
}

impl<'a> Piles<'a> {
    pub(super) fn of(view: &View<'a>) -> Self {
        let looks = usable_looks(view);
        let Some((&first, &last)) = looks.first().zip(looks.last()) else { return Self::default() };
        let being_lost = types_being_lost(first, last);
        let key_of = |row: &'a Content| match row.root() {
            Root::Unknown if !row.is_managed && being_lost.contains(row.type_name.as_str()) => (Root::Lost, ""),
            _ => key_of(row),
        };
        let mut piles: FxHashMap<PileKey<'a>, Pile<'a>> = FxHashMap::default();
        let before = sums(first, |row| (key_of(row), row.type_name.as_str()));
        let after = sums(last, |row| (key_of(row), row.type_name.as_str()));
        for row in &last.rows {
            // Paths differ between looks, so the rows of a type share its change within the pile.
            let cell = (key_of(row), row.type_name.as_str());
            let share = row.bytes as f64 / after[&cell].max(1) as f64;
            let change = share * (after[&cell] - before.get(&cell).unwrap_or(&0)) as f64;
            let pile = piles.entry(cell.0).or_insert_with(|| Pile { key: cell.0, sizes: Vec::new(), rows: Vec::new() });
            pile.rows.push((row, change as i64));
        }
        for look in &looks {
            let sizes = sums(look, key_of);
            for pile in piles.values_mut() {
                pile.sizes.push((look.time, sizes.get(&pile.key).copied().unwrap_or(0)));
            }
        }
        let mut piles: Vec<Pile<'a>> = piles.into_values().collect();
        for pile in &mut piles {
            pile.rows.sort_by_key(|(row, change)| Reverse((*change, row.bytes)));
        }
        piles.sort_by_key(|pile| (Reverse((pile.change(), pile.bytes())), pile.key));
        let mut type_changes: FxHashMap<(i32, &str), i64> = FxHashMap::default();
        for (look, sign) in [(first, -1), (last, 1)] {
            for row in look.rows.iter().filter(|row| !is_dead(row.fate())) {
                let change = type_changes.entry((row.owner, row.type_name.as_str())).or_default();
                *change = change.saturating_add(sign * signed(row.bytes));
            }
        }
        Self { looks, piles, type_changes }
    }

    pub(super) fn last_look(&self) -> Option<&'a Contents> {
        self.looks.last().copied()
    }

    /// Whether there are two looks to compare.
    pub(super) fn can_compare(&self) -> bool {
        self.looks.len() >= 2
    }

    /// Whether each look could tell a runtime's live objects from its dead ones.
    pub(super) fn knows_garbage(&self) -> bool {
        !self.looks.is_empty() && self.looks.iter().all(|look| look.knows_garbage)
    }

    pub(super) fn with_root(&self, root: Root) -> Option<&Pile<'a>> {
        self.piles.iter().find(|pile| pile.key == (root, ""))
    }

    /// The piles that something alive holds.
    pub(super) fn held(&self) -> impl Iterator<Item = &Pile<'a>> {
        self.piles.iter().filter(|pile| !is_dead(pile.key.0) && pile.key.0 != Root::Lost)
    }

    /// The bytes at each look of the rows that pass `is_wanted`.
    pub(super) fn sizes(&self, is_wanted: impl Fn(&Content) -> bool) -> Vec<Point> {
        let sum = |look: &Contents| sums(look, &is_wanted).get(&true).copied().unwrap_or(0);
        self.looks.iter().map(|look| (look.time, sum(look))).collect()
    }

    /// The bytes of a runtime's live objects at each look.
    pub(super) fn live_objects(&self) -> Vec<Point> {
        self.sizes(|row| row.owner() == Owner::GcHeap && !is_dead(row.fate()))
    }

    /// How much of a pile's change is new memory. A pile also grows when a look finds another path to old objects.
    pub(super) fn new_bytes(&self, pile: &Pile<'a>) -> i64 {
        let mut by_type: FxHashMap<(i32, &str), i64> = FxHashMap::default();
        for (row, change) in &pile.rows {
            let sum = by_type.entry((row.owner, row.type_name.as_str())).or_default();
            *sum = sum.saturating_add(*change);
        }
        let new =
            by_type.iter().map(|(key, &change)| change.min(self.type_changes.get(key).copied().unwrap_or(0)).max(0));
        new.fold(0, i64::saturating_add)
    }

    /// The bytes by which some types of native blocks shrank. Growth of other types hides behind them in the total.
    pub(super) fn drained_from_malloc(&self) -> i64 {
        let native = self.type_changes.iter().filter(|((owner, _), _)| *owner == Owner::MallocInUse as i32);
        native.map(|(_, change)| change.saturating_neg().max(0)).fold(0, i64::saturating_add)
    }
}

fn sums<'a, K: std::hash::Hash + Eq>(look: &'a Contents, key: impl Fn(&'a Content) -> K) -> FxHashMap<K, i64> {
    let mut sums: FxHashMap<K, i64> = FxHashMap::default();
    for row in &look.rows {
        let sum = sums.entry(key(row)).or_default();
        *sum = sum.saturating_add(signed(row.bytes));
    }
    sums
}

impl<'a> Pile<'a> {
    /// Its bytes at the last look.
    pub(super) fn bytes(&self) -> i64 {
        self.sizes.last().map_or(0, |point| point.1)
    }

    /// Its change from the first look to the last.
    pub(super) fn change(&self) -> i64 {
        self.bytes() - self.sizes.first().map_or(0, |point| point.1)
    }

    /// A row's growth, or its size if the pile has not grown.
    fn weight(&self, &(row, change): &(&Content, i64)) -> i64 {
        if self.change() > self.bytes() / 100 { change.max(0) } else { signed(row.bytes) }
    }

    /// The share of its growth, or else of its size, that is in rows which pass `is_wanted`.
    pub(super) fn share(&self, is_wanted: impl Fn(&Content) -> bool) -> f64 {
        let total: f64 = self.rows.iter().map(|row| self.weight(row) as f64).sum();
        let wanted: f64 = self.rows.iter().filter(|row| is_wanted(row.0)).map(|row| self.weight(row) as f64).sum();
        wanted / total.max(1.0)
    }

    /// Whether it is mostly a runtime's objects, and not native blocks.
    pub(super) fn is_managed(&self) -> bool {
        self.share(|row| row.is_managed || row.owner() == Owner::GcHeap) > 0.5
    }

    /// Splits `bytes` among the owners in which it grew.
    pub(super) fn claims(&self, bytes: i64) -> Vec<(Owner, i64)> {
        let part = |owner| (owner, (bytes as f64 * self.share(|row| row.owner() == owner)) as i64);
        [Owner::GcHeap, Owner::MallocInUse, Owner::ThreadStacks].map(part).into()
    }

    /// Its main type and the path to it.
    pub(super) fn subject(&self) -> Option<Subject> {
        let (row, _) = self.rows.iter().max_by_key(|row| (row.0.fate() == self.key.0, self.weight(row)))?;
        // A reader knows their own class, and not the strings and arrays of which it is made.
        let own_step =
            row.holder.iter().skip(1).rposition(|step| descriptors::is_own_type(step)).map(|index| index + 1);
        let own_row = own_step.and_then(|index| {
            let mut rows = self.rows.iter().filter(|other| other.0.holder == row.holder[..=index]);
            // One object of the user's, such as a service, is a part of the holder.
            rows.find(|other| other.0.blocks > 1 && self.weight(other) > 0)
        });
        // An array that each string or buffer has one of is a part of that.
        let is_its_owner = |other: &&(&Content, i64)| {
            row.holder.split_last().is_some_and(|(_, before)| other.0.holder == before)
                && other.0.blocks >= row.blocks / 10 * 9
        };
        let owner = || self.rows.iter().find(is_its_owner).filter(|_| row.type_name.ends_with("[]") && row.blocks > 1);
        Some(Subject::of(own_row.or_else(owner).map_or(row, |(own, _)| own)))
    }

    /// The bytes that each stack's samples stand for, as a share of all that could have been sampled.
    fn shares_of_stacks(&self, view: &View<'_>) -> FxHashMap<u32, f64> {
        let sampled = || self.rows.iter().filter(|row| !row.0.births.is_empty());
        let owners: FxHashSet<i32> = sampled().map(|row| row.0.owner).collect();
        let alike = self.rows.iter().filter(|row| owners.contains(&row.0.owner));
        let total: f64 = alike.map(|row| self.weight(row) as f64).sum();
        let mut shares = FxHashMap::default();
        for row in sampled() {
            let births = || view.credible_births(row.0);
            let seen: f64 = births().map(|birth| birth.bytes as f64).sum();
            let share_of_a_byte = self.weight(row) as f64 / total.max(1.0) / seen.max(1.0);
            for birth in births() {
                *shares.entry(birth.stack).or_default() += birth.bytes as f64 * share_of_a_byte;
            }
        }
        shares
    }

    /// Whoever allocated its sampled blocks, largest first.
    pub(super) fn allocators(&self, view: &View<'_>) -> Vec<Group> {
        // The samples of a row that has not grown are those of a cache that replaces its entries.
        let grown = self.rows.iter().filter(|row| self.weight(row) >= signed(row.0.bytes) / 100);
        let births = grown.flat_map(|(row, _)| view.credible_births(row)).map(|birth| {
            let sum = Sum { value: signed(birth.bytes), samples: signed(birth.samples), ..Sum::default() };
            Row { stack: birth.stack, labels: 0, born: 0, sum }
        });
        let mut rows: Vec<Row> = births.filter(|row| groups::is_new(view.tables, row)).collect();
        rows.sort_by_key(|row| Reverse(row.sum.value));
        view.culprits(Metric::MallocLive, rows)
    }

    /// Those of [`Self::allocators`] whose samples stand for much of it. Bursts may see a large block and only a few of
    /// many small ones, so the samples' own sizes would mislead.
    pub(super) fn culprits(&self, view: &View<'_>) -> Vec<Group> {
        let shares = self.shares_of_stacks(view);
        let fewest_samples = if view.has_partial_coverage() { signed(FEWEST_CANDIDATES) } else { 0 };
        let share = |group: &Group| -> f64 {
            let stacks: FxHashSet<u32> = group.rows.iter().map(|row| row.stack).collect();
            stacks.iter().filter_map(|stack| shares.get(stack)).sum()
        };
        // One block that is much of the pile needs no others to bear it out.
        let is_borne_out = |group: &Group| group.sum.samples >= fewest_samples || group.sum.value >= self.bytes() / 4;
        let mut culprits = self.allocators(view);
        culprits.retain(|group| share(group) >= SMALLEST_SHARE && is_borne_out(group));
        culprits.sort_by(|one, other| share(other).total_cmp(&share(one)));
        culprits
    }

    /// Its first culprit, if bursts have caught so many of that one's blocks as to leave no doubt.
    pub(super) fn caught_culprit(&self, view: &View<'_>) -> Option<Group> {
        let culprits = view.has_partial_coverage().then(|| self.culprits(view))?;
        let sampled = self.allocators(view).iter().map(|group| group.sum.value).fold(0, i64::saturating_add);
        let first = culprits.into_iter().next()?;
        (first.sum.samples >= signed(FEWEST_DOUBTFUL) && first.sum.value >= sampled / 2).then_some(first)
    }
}
