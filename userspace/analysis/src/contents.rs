//! Sums over what the heaps hold: by type, by holder, and between two looks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memsampler_facts::contents::{Content, Contents, ELIDED, Root};
use memsampler_facts::ledger::Owner;
use memsampler_recording::schema::{Birth, Event, Metric};

use crate::view::View;

/// Where frees went unseen, a few samples may be of blocks whose addresses others have taken over. It takes this many
/// to name a culprit, and this many if the culprit is known to free most of its blocks.
pub(crate) const FEWEST_CANDIDATES: u64 = 3;
pub(crate) const FEWEST_DOUBTFUL: u64 = 8;

/// A holder's path goes on for as long as one next step has this many tenths of all that its root holds.
const MAIN_TENTHS: i128 = 9;

/// Bytes and blocks, or a change in them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Amount {
    /// The bytes.
    pub bytes: i64,
    /// The blocks or objects.
    pub blocks: i64,
}

impl Amount {
    /// All of a row.
    pub fn of(row: &Content) -> Self {
        let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
        Self { bytes: signed(row.bytes), blocks: signed(row.blocks) }
    }

    fn negated(self) -> Self {
        Self { bytes: self.bytes.saturating_neg(), blocks: self.blocks.saturating_neg() }
    }
}

impl std::iter::Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), |sum, next| Self {
            bytes: sum.bytes.saturating_add(next.bytes),
            blocks: sum.blocks.saturating_add(next.blocks),
        })
    }
}

/// A row with its amount, or with the change in it. The sums below take either.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Entry<'a> {
    /// In a change it is the later look's, unless only the earlier one has it.
    pub row: &'a Content,
    /// How much.
    pub amount: Amount,
}

/// The rows of one look.
pub fn entries(contents: &Contents) -> Vec<Entry<'_>> {
    contents.rows.iter().map(|row| Entry { row, amount: Amount::of(row) }).collect()
}

/// Each row of either look with its change, from the largest growth to the largest fall.
pub fn changes<'a>(before: &'a Contents, after: &'a Contents) -> Vec<Entry<'a>> {
    let earlier = entries(before).into_iter().map(|entry| Entry { amount: entry.amount.negated(), ..entry });
    let both = entries(after).into_iter().chain(earlier);
    let groups = grouped(both, |row| (row.owner, &row.type_name, row.root, &row.holder));
    let mut changes: Vec<_> = groups.into_values().map(|same| Entry { amount: total(&same), ..same[0] }).collect();
    changes.sort_by_key(|entry| Reverse(entry.amount.bytes));
    changes
}

/// The sum of `entries`.
pub fn total(entries: &[Entry<'_>]) -> Amount {
    entries.iter().map(|entry| entry.amount).sum()
}

/// The sum of the entries below one kind of root, such as [`Root::Lost`].
pub fn total_of(entries: &[Entry<'_>], root: Root) -> Amount {
    entries.iter().filter(|entry| entry.row.root() == root).map(|entry| entry.amount).sum()
}

fn grouped<'a, Key: Ord>(
    entries: impl Iterator<Item = Entry<'a>>,
    key: impl Fn(&'a Content) -> Key,
) -> BTreeMap<Key, Vec<Entry<'a>>> {
    let mut groups: BTreeMap<Key, Vec<Entry<'a>>> = BTreeMap::new();
    entries.for_each(|entry| groups.entry(key(entry.row)).or_default().push(entry));
    groups
}

/// The blocks or objects of one type.
#[derive(Debug, Clone, PartialEq)]
pub struct TypeSum<'a> {
    /// `gc-heap` or `malloc-in-use`.
    pub owner: Owner,
    /// The type.
    pub name: &'a str,
    /// All of them, reachable or not.
    pub amount: Amount,
    /// Their rows.
    pub entries: Vec<Entry<'a>>,
}

/// Largest first.
pub fn by_type<'a>(entries: &[Entry<'a>]) -> Vec<TypeSum<'a>> {
    let groups = grouped(entries.iter().copied(), |row| (row.owner(), row.type_name.as_str())).into_iter();
    let sum = |((owner, name), entries): (_, Vec<_>)| TypeSum { owner, name, amount: total(&entries), entries };
    let mut sums: Vec<_> = groups.map(sum).collect();
    sums.sort_by_key(|sum| Reverse(sum.amount.bytes));
    sums
}

/// A root, and what it holds.
#[derive(Debug, Clone, PartialEq)]
pub struct Holder<'a> {
    /// The kind of root.
    pub root: Root,
    /// The root's name, and then the steps through which nearly all that it holds is reached.
    pub path: &'a [String],
    /// All that the root holds.
    pub retained: Amount,
    /// The part of that at the end of `path` or below it.
    pub through_path: Amount,
    /// The rows of `retained`.
    pub entries: Vec<Entry<'a>>,
}

/// Largest first. Lost blocks, garbage and the sums of small rows have no holder. A root without a name, such as `[thread]`, counts once for
/// each type that it points to.
pub fn by_holder<'a>(entries: &[Entry<'a>]) -> Vec<Holder<'a>> {
    let held = entries.iter().copied().filter(|entry| entry.row.holder.first().is_some_and(|root| root != ELIDED));
    let groups = grouped(held, |row| {
        let steps = 1 + usize::from(row.holder[0].starts_with('['));
        (row.root(), &row.holder[..steps.min(row.holder.len())])
    });
    let mut holders: Vec<_> = groups.into_iter().map(|((root, start), entries)| holder(root, start, entries)).collect();
    holders.sort_by_key(|holder| Reverse(holder.retained.bytes));
    holders
}

fn holder<'a>(root: Root, mut path: &'a [String], entries: Vec<Entry<'a>>) -> Holder<'a> {
    let retained = total(&entries);
    let weight = |part: &[Entry<'_>]| i128::from(total(part).bytes) * i128::from(retained.bytes.signum());
    let mut below = entries.clone();
    loop {
        let longer = below.iter().copied().filter(|entry| entry.row.holder.len() > path.len());
        let heaviest =
            grouped(longer, |row| &row.holder[..=path.len()]).into_iter().max_by_key(|(_, part)| weight(part));
        match heaviest {
            Some(next) if weight(&next.1) > 0 && 10 * weight(&next.1) >= MAIN_TENTHS * weight(&entries) => {
                (path, below) = next;
            }
            _ => return Holder { root, path, retained, through_path: total(&below), entries },
        }
    }
}

/// For each path of a look, the bytes at its end and below it.
pub fn retained_by_path(contents: &Contents) -> BTreeMap<&[String], u64> {
    let mut sums: BTreeMap<&[String], u64> = BTreeMap::new();
    for row in &contents.rows {
        // A recording is untrusted, and comparing every start of a very long path would take long.
        for length in 1..=row.holder.len().min(256) {
            let sum = sums.entry(&row.holder[..length]).or_default();
            *sum = sum.saturating_add(row.bytes);
        }
    }
    sums
}

impl<'a> View<'a> {
    /// The looks at the process's present program that the range covers. The last look comes just after a recording's end.
    pub(crate) fn looks(&self) -> impl DoubleEndedIterator<Item = &'a Contents> + use<'a> {
        let end = if self.query.to.is_none() || self.to == self.recording.duration { u64::MAX } else { self.to };
        let execs = self.record.timeline.events.iter().filter(|event| event.name == Event::EXEC && event.time <= end);
        let start = execs.map(|event| event.time).fold(self.from, u64::max);
        self.record.contents.iter().filter(move |look| (start..=end).contains(&look.time))
    }

    /// The last look.
    pub fn contents(&self) -> Option<&'a Contents> {
        self.looks().next_back()
    }

    /// The first and the last look, if there are two and neither was cut short.
    pub fn two_looks(&self) -> Option<(&'a Contents, &'a Contents)> {
        let mut looks = self.looks();
        looks.next().zip(looks.next_back()).filter(|(first, last)| !first.is_cut_short && !last.is_cut_short)
    }

    /// The births of a row that can be believed. Where frees went unseen, a stack that frees most of its blocks may
    /// merely have had their addresses before. It counts only if it has many there, and no other stack was caught.
    pub(crate) fn credible_births<'r>(&self, row: &'r Content) -> impl Iterator<Item = &'r Birth> + use<'r> {
        let is_whole = !self.has_partial_coverage();
        let certain = row.births.iter().filter(|birth| !birth.is_doubtful).map(|birth| birth.samples);
        let has_other = certain.fold(0, u64::saturating_add) >= FEWEST_CANDIDATES;
        row.births
            .iter()
            .filter(move |birth| is_whole || !birth.is_doubtful || (!has_other && birth.samples >= FEWEST_DOUBTFUL))
    }

    /// The stack that probably allocated a row's blocks, since it was seen to allocate others like them.
    pub fn inferred_stack(&self, row: &Content) -> Option<u32> {
        let is_alike = |other: &&Content| {
            (other.owner, &other.type_name, other.root, other.holder.first())
                == (row.owner, &row.type_name, row.root, row.holder.first())
        };
        let alike = self.contents()?.rows.iter().filter(is_alike);
        let sampled = std::iter::once(row).chain(alike).find_map(|row| self.credible_births(row).next());
        sampled.map(|birth| birth.stack).or_else(|| self.main_allocator_of(row))
    }

    /// With `--gc-alloc` the runtime tells the type of what each stack allocates, though not the address.
    fn main_allocator_of(&self, row: &Content) -> Option<u32> {
        let mut rows = self.all_rows(Metric::GcAlloc).iter().filter(|_| row.is_managed);
        Some(rows.find(|one| self.label_of(one, "type") == Some(&row.type_name))?.stack)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn look(rows: &[(&str, u64)]) -> Contents {
        let row = |&(path, bytes): &(&str, u64)| {
            let holder: Vec<String> = path.split(" > ").map(str::to_owned).collect();
            let type_name = holder[holder.len() - 1].clone();
            Content { type_name, bytes, blocks: 1, root: Root::Global.into(), holder, ..Content::default() }
        };
        Contents { rows: rows.iter().map(row).collect(), ..Contents::default() }
    }

    fn paths(holders: &[Holder<'_>]) -> Vec<(String, i64)> {
        holders.iter().map(|holder| (holder.path.join(" > "), holder.retained.bytes)).collect()
    }

    #[test]
    fn a_holders_path_ends_where_its_bytes_part() {
        let contents = look(&[
            ("all > List", 2),
            ("all > List > Cart", 49),
            ("all > List > Order", 49),
            ("one > Cart", 7),
            ("... > Tag", 9),
        ]);
        assert_eq!(paths(&by_holder(&entries(&contents))), [("all > List".into(), 100), ("one > Cart".into(), 7)]);
        assert_eq!(by_type(&entries(&contents))[0].amount, Amount { bytes: 56, blocks: 2 });
        assert_eq!(retained_by_path(&contents)[&contents.rows[0].holder[..]], 100);
    }

    #[test]
    fn between_two_looks_the_path_follows_the_change() {
        let before = look(&[("all > List > Cart", 900), ("all > List > Order", 10), ("gone > Cart", 5)]);
        let after = look(&[("all > List > Cart", 900), ("all > List > Order", 60)]);
        let expected = [("all > List > Order".into(), 50), ("gone > Cart".into(), -5)];
        assert_eq!(paths(&by_holder(&changes(&before, &after))), expected);
    }
}
