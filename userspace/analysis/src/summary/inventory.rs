//! What the heaps hold, by type and by holder, with the change since an earlier look.

use memsampler_facts::contents::{Content, Contents, ELIDED, Root};
use memsampler_facts::units;
use rustc_hash::FxHashMap;

use super::text::clean;
use crate::contents::{self, Amount, Entry, Holder, TypeSum};
use crate::culprit::Attribution;
use crate::diff::Diff;
use crate::findings::Finding;
use crate::view::View;

/// Only the largest rows get an inferred stack, since finding one takes a pass over all rows.
const MAX_ORIGINS: usize = 200;

/// One look. Sizes are bytes, and a change leaves out garbage, which comes and goes with each collection.
#[derive(Debug, Clone)]
pub struct Inventory {
    /// When the look began, in nanoseconds from the start of the recording.
    pub time: u64,
    /// All that is in `types`.
    pub bytes: i64,
    /// The native blocks that nothing points to.
    pub lost: i64,
    /// The dead objects.
    pub garbage: i64,
    /// What could not be read, and is in no type.
    pub unread: u64,
    /// The change of all. Without an earlier look there is none, and every other change is 0.
    pub change: Option<i64>,
    /// Why it may be incomplete or estimated, in sentences.
    pub notes: Vec<String>,
    /// Largest first. Those that only the earlier look has come last.
    pub types: Vec<TypeRow>,
    /// Largest first.
    pub holders: Vec<HolderRow>,
}

/// The blocks or objects of one type.
#[derive(Debug, Clone)]
pub struct TypeRow {
    /// `gc-heap` or `malloc-in-use`.
    pub owner: &'static str,
    /// The type.
    pub name: String,
    /// All of them, reachable or not.
    pub amount: Amount,
    /// The change in their bytes.
    pub change: i64,
    /// Largest first.
    pub paths: Vec<PathRow>,
}

/// Those of one type that are held along one path.
#[derive(Debug, Clone)]
pub struct PathRow {
    /// From the root to the blocks. It is empty for lost blocks and for garbage.
    pub steps: Vec<String>,
    /// The kind of root.
    pub root: Root,
    /// How much.
    pub amount: Amount,
    /// The change in their bytes.
    pub change: i64,
    /// An index into [`Inventory::holders`].
    pub holder: Option<usize>,
    /// The code that probably allocated them.
    pub origin: Option<Origin>,
}

/// A stack that was seen to allocate blocks of the same type and holder.
#[derive(Debug, Clone)]
pub struct Origin {
    /// In the view's tables.
    pub stack: u32,
    /// Its culprit, with the line if that is known.
    pub place: String,
}

/// A root, and all that it holds.
#[derive(Debug, Clone)]
pub struct HolderRow {
    /// The root's name, and then the steps through which nearly all that it holds is reached.
    pub steps: Vec<String>,
    /// How much.
    pub amount: Amount,
    /// The change in its bytes.
    pub change: i64,
}

/// A row's identity. Two rows may be equal in all that tells a path from another.
type RowId = *const Content;

fn id_of(entry: &Entry<'_>) -> RowId {
    std::ptr::from_ref(entry.row)
}

fn cleaned(texts: &[String]) -> Vec<String> {
    texts.iter().map(|text| clean(text)).collect()
}

impl PathRow {
    /// What keeps them if no one holder does, in words.
    pub fn fate(&self) -> Option<&'static str> {
        match self.root {
            Root::Lost => Some("lost: nothing points to them"),
            Root::Garbage => Some("garbage: the next full GC frees them"),
            Root::FinalizerQueue => Some("dead, and waiting for a finalizer"),
            _ if self.steps.first().is_some_and(|root| root == ELIDED) => Some("many small holders together"),
            _ => self.steps.is_empty().then_some("their holder is not known"),
        }
    }
}

impl Inventory {
    /// The view's last look, and the change since its first.
    pub fn of(view: &View<'_>) -> Option<Self> {
        Self::since(view, view.two_looks().map(|(first, _)| first))
    }

    /// The later recording's last look, and the change since the earlier one's.
    pub fn of_diff(diff: &Diff<'_>) -> Option<Self> {
        let is_whole = |look: &&Contents| !look.is_cut_short;
        diff.after.contents().filter(is_whole)?;
        Self::since(&diff.after, Some(diff.before.contents().filter(is_whole)?))
    }

    fn since(view: &View<'_>, earlier: Option<&Contents>) -> Option<Self> {
        let look = view.contents().filter(|look| !look.rows.is_empty())?;
        let mut changes = earlier.map(|earlier| contents::changes(earlier, look)).unwrap_or_default();
        changes.retain(|entry| entry.row.root() != Root::Garbage);
        let mut entries = contents::entries(look);
        let gone = changes.iter().filter(|entry| !look.rows.as_ptr_range().contains(&id_of(entry)));
        entries.extend(gone.map(|entry| Entry { amount: Amount::default(), ..*entry }));
        let holders = contents::by_holder(&entries);
        let facts = RowFacts::of(view, &entries, &changes, &holders);
        Some(Self {
            time: look.time,
            bytes: contents::total(&entries).bytes,
            lost: contents::total_of(&entries, Root::Lost).bytes,
            garbage: contents::total_of(&entries, Root::Garbage).bytes,
            unread: look.unread,
            change: earlier.map(|_| contents::total(&changes).bytes),
            notes: cleaned(&look.notes),
            types: contents::by_type(&entries).iter().map(|sum| facts.type_row(sum)).collect(),
            holders: holders.iter().map(|holder| facts.holder_row(holder)).collect(),
        })
    }

    /// What grew most, in one sentence.
    pub fn headline(&self) -> String {
        let Some(grown) = self.types.iter().filter(|row| row.change > 0).max_by_key(|row| row.change) else {
            return "No type in the heaps grew.".to_owned();
        };
        let root = grown.paths.iter().max_by_key(|path| path.change).and_then(|path| path.steps.first());
        let holder = root.map(|root| format!(", held by {root}")).unwrap_or_default();
        format!("In the heaps {} grew most, by {}{holder}.", grown.name, units::size(grown.change))
    }

    /// The index of the holder that a finding names.
    pub fn holder_of(&self, finding: &Finding) -> Option<usize> {
        let steps = cleaned(&finding.subject.as_ref().filter(|subject| !subject.holder.is_empty())?.holder);
        self.types.iter().flat_map(|row| &row.paths).find(|path| path.steps.starts_with(&steps))?.holder
    }

    /// The index of the type that a finding names.
    pub fn type_of(&self, finding: &Finding) -> Option<usize> {
        let name = clean(&finding.subject.as_ref()?.type_name);
        self.types.iter().position(|row| row.name == name)
    }
}

/// What is known of each row of a look, beside the row itself.
struct RowFacts {
    changes: FxHashMap<RowId, i64>,
    holders: FxHashMap<RowId, usize>,
    origins: FxHashMap<RowId, Origin>,
}

impl RowFacts {
    fn of(view: &View<'_>, entries: &[Entry<'_>], changes: &[Entry<'_>], holders: &[Holder<'_>]) -> Self {
        let mut holder_of = FxHashMap::default();
        for (index, holder) in holders.iter().enumerate() {
            holder_of.extend(holder.entries.iter().map(|entry| (id_of(entry), index)));
        }
        // The stacks of a row that is gone may be in another recording's tables.
        let largest = entries.iter().take(MAX_ORIGINS).filter(|entry| entry.amount.bytes > 0);
        Self {
            changes: changes.iter().map(|entry| (id_of(entry), entry.amount.bytes)).collect(),
            holders: holder_of,
            origins: largest.filter_map(|entry| Some((id_of(entry), origin(view, entry.row)?))).collect(),
        }
    }

    fn change(&self, entries: &[Entry<'_>]) -> i64 {
        entries.iter().filter_map(|entry| self.changes.get(&id_of(entry))).fold(0, |sum, one| sum.saturating_add(*one))
    }

    fn path_row(&self, entry: &Entry<'_>) -> PathRow {
        PathRow {
            steps: cleaned(&entry.row.holder),
            root: entry.row.root(),
            amount: entry.amount,
            change: self.change(&[*entry]),
            holder: self.holders.get(&id_of(entry)).copied(),
            origin: self.origins.get(&id_of(entry)).cloned(),
        }
    }

    fn type_row(&self, sum: &TypeSum<'_>) -> TypeRow {
        TypeRow {
            owner: sum.owner.name(),
            name: clean(sum.name),
            amount: sum.amount,
            change: self.change(&sum.entries),
            paths: sum.entries.iter().map(|entry| self.path_row(entry)).collect(),
        }
    }

    fn holder_row(&self, holder: &Holder<'_>) -> HolderRow {
        HolderRow { steps: cleaned(holder.path), amount: holder.retained, change: self.change(&holder.entries) }
    }
}

fn origin(view: &View<'_>, row: &Content) -> Option<Origin> {
    let stack = view.inferred_stack(row)?;
    let attribution = Some(Attribution::of(view.tables, stack)).filter(Attribution::deserves_blame)?;
    let line = attribution.source().map(|source| format!(" at {source}")).unwrap_or_default();
    Some(Origin { stack, place: clean(&format!("{}{line}", attribution.culprit())) })
}

#[cfg(test)]
mod tests {
    use memsampler_recording::schema::Owner;

    use super::*;
    use crate::summary::{Order, Summary};
    use crate::synthetic::*;

    const MIB: i64 = 1 << 20;

    #[test]
    fn gives_each_type_its_paths_and_each_finding_its_holder() {
        let recording = Synthetic::new("")
            .grows(Owner::MallocInUse, MIB)
            .held(&["routes", "Route"], Some(&["libc.so.6!malloc", "shop!add_route"]), |second| second * MIB)
            .held(&["spare", "Route"], None, |_| 3 * MIB);
        let inventory = recording.with_view(Inventory::of).unwrap();
        let [routes] = &inventory.types[..] else { panic!("{inventory:?}") };
        assert_eq!((routes.amount.bytes, Some(routes.change)), (83 * MIB, inventory.change));
        let holders: Vec<_> = inventory.holders.iter().map(|holder| (&*holder.steps[0], holder.change)).collect();
        assert_eq!(holders, [("routes", routes.change), ("spare", 0)]);
        assert!(routes.change > 0);
        assert_eq!(routes.paths[0].origin.as_ref().unwrap().place, "add_route");
        assert_eq!(routes.paths[1].holder, Some(1));

        let finding = &recording.findings()[0];
        assert_eq!((inventory.holder_of(finding), inventory.type_of(finding)), (Some(0), Some(0)));
        let summary = recording.with_view(|view| Summary::of(view, Order::Size, 1));
        assert_eq!(summary.findings[0].holder, routes.paths[0].steps);
    }
}
