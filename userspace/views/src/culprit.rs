//! Groups stacks by the frame that a reader can act on.

use memsampler_facts::FrameKind;
use memsampler_recording::schema::Frame;
use memsampler_recording::{Tables, notes};
use rustc_hash::FxHashMap;

use crate::frames::{self, Role};
use crate::view::{Row, Sum};

/// One stack, seen from its culprit.
pub(crate) struct Blame<'a> {
    tables: &'a Tables,
    /// Leaf first.
    frames: Vec<(&'a Frame, Role)>,
    culprit: usize,
}

impl<'a> Blame<'a> {
    pub(crate) fn of(tables: &'a Tables, stack: u32) -> Self {
        let frames: Vec<_> = tables.stack(stack).map(|frame| (frame, frames::role(tables, frame))).collect();
        let innermost =
            |test: &dyn Fn(&Frame, Role) -> bool| frames.iter().position(|&(frame, role)| test(frame, role));
        // The native frames below a managed stack are only its host.
        let first_managed = innermost(&|_, role| role == Role::Framework).unwrap_or(frames.len());
        let culprit = innermost(&|_, role| role == Role::OwnManaged)
            .or_else(|| {
                innermost(&|frame, role| role == Role::OwnNative && !frame.name.is_empty())
                    .filter(|&own| own < first_managed)
            })
            .or_else(|| innermost(&|frame, role| role == Role::Framework && !frame.name.is_empty()))
            .or_else(|| innermost(&|frame, _| frame.module != 0 && !frames::is_go_between(tables, frame)))
            .unwrap_or(0);
        Self { tables, frames, culprit }
    }

    /// Whether the culprit is the user's own code.
    pub(crate) fn is_own(&self) -> bool {
        self.frames.get(self.culprit).is_some_and(|(frame, role)| role.is_own() && !frame.name.is_empty())
    }

    pub(crate) fn culprit(&self) -> &'a str {
        match self.frames.get(self.culprit) {
            Some((frame, _)) if frame.name.is_empty() => frames::short_name(self.tables, frame),
            Some((frame, _)) => &frame.name,
            None => "[no stack]",
        }
    }

    /// The first of the user's frames, counted from the root.
    pub(crate) fn outermost_own(&self) -> &'a str {
        self.frames
            .iter()
            .rfind(|(_, role)| *role == Role::OwnManaged)
            .map_or_else(|| self.culprit(), |(frame, _)| &frame.name)
    }

    pub(crate) fn is_managed(&self) -> bool {
        self.frames.iter().any(|(frame, _)| frame.kind() == FrameKind::Managed)
    }

    /// Whether the culprit, or anything that it called, has a name that begins with one of these.
    pub(crate) fn passes_through(&self, prefixes: &[&str]) -> bool {
        self.frames.iter().take(self.culprit + 1).any(|(frame, _)| frames::starts_with(&frame.name, prefixes))
    }

    /// Whether the memory is the runtime's own, such as for compiling a method, whoever made it do that.
    pub(crate) fn is_runtime_at_work(&self) -> bool {
        let asker = self.frames.iter().find(|(frame, _)| !frames::is_go_between(self.tables, frame));
        asker
            .and_then(|(frame, _)| frames::module_name(self.tables, frame))
            .is_some_and(|file| frames::starts_with(file, &["libcoreclr", "libclr"]))
    }

    /// The note at the root, if there is one.
    pub(crate) fn note(&self) -> Option<&'a str> {
        self.frames.last().filter(|(_, role)| *role == Role::Note).map(|(frame, _)| frame.name.as_str())
    }

    /// The way from the culprit to the leaf: the framework method that it called, then one step for each library.
    pub(crate) fn calls(&self) -> Vec<&'a str> {
        let below = &self.frames[..self.culprit];
        let mut steps: Vec<&str> = Vec::new();
        let mut previous = None;
        for (depth, &(frame, role)) in below.iter().enumerate().rev() {
            let is_stub = frame.kind() == FrameKind::Stub;
            let library = (role, if role == Role::Framework { 0 } else { frame.module });
            if depth == 0 || (!is_stub && previous.replace(library) != Some(library)) {
                steps.push(frames::short_name(self.tables, frame));
            }
        }
        steps.dedup();
        steps
    }

    /// The culprit's callers of its own kind, innermost first, each with how often it repeats.
    pub(crate) fn callers(&self) -> Vec<(&'a str, usize)> {
        let Some(&(_, kind)) = self.frames.get(self.culprit) else { return Vec::new() };
        let above = self.frames[self.culprit + 1..].iter().filter(|(frame, _)| !frame.name.is_empty());
        let mut callers: Vec<(&str, usize)> = Vec::new();
        for &(frame, role) in above.filter(|(_, role)| (*role == kind && kind != Role::Plumbing) || *role == Role::Note)
        {
            let name = if role.is_own() { &frame.name } else { frames::short_name(self.tables, frame) };
            match callers.last_mut() {
                Some((last, repeats)) if *last == name => *repeats += 1,
                _ => callers.push((name, 1)),
            }
        }
        callers
    }
}

/// The stacks that share a culprit and what it called.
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

    /// The stack that stands for the group.
    pub(crate) fn stack(&self) -> u32 {
        self.rows.first().map_or(0, |row| row.stack)
    }
}

/// Groups `rows`, which come largest first, and so do the groups.
pub(crate) fn group(tables: &Tables, rows: impl IntoIterator<Item = Row>) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    let mut places = FxHashMap::default();
    for row in rows {
        let blame = Blame::of(tables, row.stack);
        // The library, and not the framework method, which comes and goes as the JIT inlines it.
        let mut below = blame.frames[..blame.culprit].iter().rev().map(|(frame, _)| *frame);
        let library = below.find(|frame| frame.kind() == FrameKind::Native && !frames::is_go_between(tables, frame));
        let key = (blame.culprit(), library.map(|frame| frame.module), blame.note().filter(|_| !blame.is_own()));
        let place = *places.entry(key).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Group { sum: Sum::default(), rows: Vec::new() });
        }
        groups[place].sum.add(row.sum);
        groups[place].rows.push(row);
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.sum.value));
    groups
}

/// The groups of what the program itself acquired during the recording.
pub(crate) fn growth(tables: &Tables, mut rows: Vec<Row>) -> Vec<Group> {
    let root = |row: &Row| tables.stack(row.stack).last().map(|frame| frame.name.as_str());
    rows.retain(|row| !matches!(root(row), Some(notes::BEFORE_ATTACH | notes::DIAGNOSTICS)));
    group(tables, rows)
}
