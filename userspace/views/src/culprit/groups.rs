//! Sums rows by their culprit.

use memsampler_facts::FrameKind;
use memsampler_recording::schema::Metric;
use memsampler_recording::{Tables, notes};

use super::Blame;
use crate::frames::{self, Role};
use crate::grouping;
use crate::view::{Row, Sum};

/// The stacks that share a culprit and what it called.
#[derive(Default)]
pub(crate) struct Group {
    pub(crate) sum: Sum,
    /// Largest first.
    pub(crate) rows: Vec<Row>,
}

impl Group {
    /// One stack that stands for no bytes.
    pub(crate) fn of_stack(stack: u32) -> Self {
        Self { sum: Sum::default(), rows: vec![Row { stack, labels: 0, born: 0, sum: Sum::default() }] }
    }

    /// The culprit's lines, such as `Cart.cs:12`, each with its value, largest first.
    pub(crate) fn sources(&self, tables: &Tables) -> Vec<(String, i64)> {
        let parts = grouping::split(self.rows.iter().copied(), |row| Blame::of(tables, row.stack).source());
        parts.into_iter().filter_map(|(source, part)| Some((source?, part.sum.value))).collect()
    }

    /// The same in words: one line, or the largest two with their shares.
    pub(crate) fn place(&self, tables: &Tables) -> Option<String> {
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

    /// The stack that stands for the group.
    pub(crate) fn stack(&self) -> u32 {
        self.rows.first().map_or(0, |row| row.stack)
    }
}

/// Groups `rows`, which come largest first, and so do the groups.
pub(crate) fn group(tables: &Tables, rows: impl IntoIterator<Item = Row>) -> Vec<Group> {
    group_for(Metric::MallocLive, tables, rows)
}

/// The same, but objects also go by their type, and events by their name and by who called the culprit.
pub(crate) fn group_for(metric: Metric, tables: &Tables, rows: impl IntoIterator<Item = Row>) -> Vec<Group> {
    let mut key_of = keys(metric, tables);
    grouping::split(rows, |row| key_of(row.stack)).into_iter().map(|(_, group)| group).collect()
}

/// What gives a stack the key of its group.
pub(crate) fn keys<'a>(metric: Metric, tables: &'a Tables) -> impl FnMut(u32) -> [Option<&'a str>; 5] {
    // Telling a role takes many comparisons of names, and a frame is in many stacks.
    let mut roles = vec![None; tables.frames().len()];
    move |stack| {
        let with_role = |index: usize| {
            let frame = &tables.frames()[index];
            (frame, *roles[index].get_or_insert_with(|| frames::role(tables, frame)))
        };
        let mut frames = Vec::with_capacity(64);
        // Nothing above the user's second method can change the key, but for an event's callers.
        let mut own = 0;
        let matters = |&(_, role): &(_, Role)| {
            let matters = own < 2 || metric == Metric::Events;
            own += usize::from(role == Role::OwnManaged);
            matters
        };
        frames.extend(tables.frame_ids(stack).map(|id| id as usize - 1).map(with_role).take_while(matters));
        let blame = Blame::among(tables, frames);
        let library = blame.library().filter(|_| blame.subject().is_none());
        let is_own_code = blame.is_own() && blame.frame().is_some_and(|frame| frame.kind() != FrameKind::Data);
        [
            Some(blame.culprit()),
            library.and_then(|frame| frames::module_name(tables, frame)),
            blame.note().filter(|_| !is_own_code),
            blame.subject().filter(|_| matches!(metric, Metric::GcLive | Metric::Events)),
            match metric {
                Metric::Events => blame.callers().first().map(|caller| caller.0),
                // Functions in different files may have the same name.
                _ => blame.frame().filter(|frame| frames::is_script(frame)).map(|frame| frame.file.as_str()),
            },
        ]
    }
}

/// Whether the program itself acquired it during the recording.
pub(crate) fn is_new(tables: &Tables, row: &Row) -> bool {
    let root = tables.stack(row.stack).last().map(|frame| frame.name.as_str());
    !matches!(root, Some(notes::BEFORE_ATTACH | notes::DIAGNOSTICS))
}

/// The groups of those rows.
pub(crate) fn growth(tables: &Tables, rows: Vec<Row>) -> Vec<Group> {
    group(tables, rows.into_iter().filter(|row| is_new(tables, row)))
}
