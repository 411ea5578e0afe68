//! Sums rows by their culprit.

use std::hash::Hash;

use memsampler_facts::FrameKind;
use memsampler_recording::schema::Metric;
use memsampler_recording::{Tables, notes};
use rustc_hash::FxHashMap;

use crate::attributor::Attributor;
use crate::culprit::Attribution;
use crate::frames;
use crate::rows::{Row, Sum};

/// The stacks that share a culprit and what it called.
#[derive(Clone, Default)]
pub struct Group {
    /// The sum of its rows.
    pub sum: Sum,
    /// Largest first.
    pub rows: Vec<Row>,
    /// How many of the user's functions only wrap the allocator, so that the culprit is the one above them.
    pub(crate) wrappers: usize,
}

impl Group {
    /// A group of one stack, with no bytes.
    pub fn of_stack(stack: u32) -> Self {
        Self { rows: vec![Row { stack, labels: 0, born: 0, sum: Sum::default() }], ..Self::default() }
    }

    /// The culprit's lines, such as `Cart.cs:12`, each with its value, largest first.
    pub fn sources(&self, tables: &Tables) -> Vec<(String, i64)> {
        let attributor = Attributor::new(tables);
        let parts = split(self.rows.iter().copied(), |row| self.attribution_of(&attributor, row.stack).source());
        parts.into_iter().filter_map(|(source, part)| Some((source?, part.sum.value))).collect()
    }

    /// Where the culprit is in the source: one line, or the largest two with their shares.
    pub fn place(&self, tables: &Tables) -> Option<String> {
        let share = |value: i64| 100.0 * value as f64 / self.sum.value as f64;
        let sources = self.sources(tables);
        match sources.first()? {
            (source, value) if self.sum.value <= 0 || share(*value) >= 99.5 => Some(source.clone()),
            _ => {
                let largest = sources.iter().take(2).map(|(source, value)| format!("{source} {:.0}%", share(*value)));
                Some(largest.collect::<Vec<_>>().join(", "))
            }
        }
    }

    /// The name of the group's culprit.
    pub fn culprit<'a>(&self, tables: &'a Tables) -> &'a str {
        self.attribution(tables).culprit()
    }

    /// The stack that stands for the group, with its culprit.
    pub fn attribution<'a>(&self, tables: &'a Tables) -> Attribution<'a> {
        Attribution::of(tables, self.stack()).past_wrappers(self.wrappers)
    }

    /// One of the group's stacks, with its culprit.
    pub(crate) fn attribution_of<'a>(&self, attributor: &Attributor<'a>, stack: u32) -> Attribution<'a> {
        attributor.whole(stack).past_wrappers(self.wrappers)
    }

    /// The stack that stands for the group.
    pub fn stack(&self) -> u32 {
        self.rows.first().map_or(0, |row| row.stack)
    }
}

/// Splits `rows` by `key`. The parts come largest first, and keep the order of their rows.
pub fn split<K: Hash + Eq + Clone>(
    rows: impl IntoIterator<Item = Row>,
    mut key: impl FnMut(&Row) -> K,
) -> Vec<(K, Group)> {
    let mut parts: Vec<(K, Group)> = Vec::new();
    let mut places = FxHashMap::default();
    for row in rows {
        let place = *places.entry(key(&row)).or_insert_with_key(|key| {
            parts.push((key.clone(), Group::default()));
            parts.len() - 1
        });
        parts[place].1.sum.add(row.sum);
        parts[place].1.rows.push(row);
    }
    parts.sort_by_key(|(_, group)| std::cmp::Reverse(group.sum.value));
    parts
}

/// Groups `rows` by culprit. The rows must come largest first, and so do the groups.
pub fn by_culprit(tables: &Tables, rows: impl IntoIterator<Item = Row>) -> Vec<Group> {
    by_culprit_for(Metric::MallocLive, tables, rows)
}

/// Like [`by_culprit`], but objects are also split by type, and events by name and by who called the culprit.
pub fn by_culprit_for(metric: Metric, tables: &Tables, rows: impl IntoIterator<Item = Row>) -> Vec<Group> {
    let key_of = keys(metric, tables);
    split(rows, |row| key_of(row.stack)).into_iter().map(|(_, group)| group).collect()
}

/// Returns a function that gives each stack the key of its group.
pub(crate) fn keys<'a>(metric: Metric, tables: &'a Tables) -> impl Fn(u32) -> [Option<&'a str>; 5] {
    let attributor = Attributor::new(tables);
    move |stack| {
        let attribution = if metric == Metric::Events { attributor.whole(stack) } else { attributor.inner(stack) };
        let library = attribution.library().filter(|_| attribution.subject().is_none());
        let is_own_code =
            attribution.is_own() && attribution.frame().is_some_and(|frame| frame.kind() != FrameKind::Data);
        [
            Some(attribution.culprit()),
            library.and_then(|frame| frames::module_name(tables, frame)),
            attribution.note().filter(|_| !is_own_code),
            attribution.subject().filter(|_| matches!(metric, Metric::GcLive | Metric::Events)),
            match metric {
                Metric::Events => attribution.callers().first().map(|caller| caller.0),
                // Functions in different files may have the same name.
                _ => attribution.frame().filter(|frame| frames::is_script(frame)).map(|frame| frame.file.as_str()),
            },
        ]
    }
}

/// Whether the program itself acquired the row during the recording.
pub fn is_new(tables: &Tables, row: &Row) -> bool {
    let root = tables.root(row.stack).map(|frame| frame.name.as_str());
    !matches!(root, Some(notes::BEFORE_ATTACH | notes::DIAGNOSTICS))
}

/// Groups the rows that the program itself acquired during the recording.
pub(crate) fn new_by_culprit(tables: &Tables, rows: Vec<Row>) -> Vec<Group> {
    by_culprit(tables, rows.into_iter().filter(|row| is_new(tables, row)))
}
