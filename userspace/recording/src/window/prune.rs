//! Tables that hold only what a recording uses.

use std::collections::HashMap;

use crate::read::ProcessRecord;
use crate::schema::{Definitions, Frame, LabelSet};
use crate::tables::Tables;

/// Copies the table entries that a recording refers to, and renumbers them.
pub(super) struct Pruner<'a> {
    old: &'a Tables,
    pub(super) definitions: Definitions,
    modules: HashMap<u32, u32>,
    frames: HashMap<u32, u32>,
    stacks: HashMap<u32, u32>,
    /// The new stacks, by the new number of their caller and the old number of their leaf frame.
    nodes: HashMap<(u32, u32), u32>,
    label_sets: HashMap<u32, u32>,
}

fn push<T>(table: &mut Vec<T>, entry: T) -> u32 {
    table.push(entry);
    table.len() as u32
}

impl<'a> Pruner<'a> {
    pub(super) fn new(old: &'a Tables) -> Self {
        Self {
            old,
            definitions: Definitions::default(),
            modules: HashMap::new(),
            frames: HashMap::new(),
            stacks: HashMap::new(),
            nodes: HashMap::new(),
            label_sets: HashMap::new(),
        }
    }

    fn frame(&mut self, id: u32) -> u32 {
        let Self { old, definitions: new, modules, .. } = self;
        *self.frames.entry(id).or_insert_with(|| {
            let frame = old.frame(id).cloned().unwrap_or_default();
            let module = old.module_of(&frame).map_or(0, |module| {
                *modules.entry(frame.module).or_insert_with(|| push(&mut new.modules, module.clone()))
            });
            push(&mut new.frames, Frame { module, ..frame })
        })
    }

    fn node(&mut self, caller: u32, old_frame: u32) -> u32 {
        if let Some(&known) = self.nodes.get(&(caller, old_frame)) {
            return known;
        }
        let frame = self.frame(old_frame);
        self.definitions.stack_callers.push(caller);
        let node = push(&mut self.definitions.stack_frames, frame);
        self.nodes.insert((caller, old_frame), node);
        node
    }
}

impl Renumbering for Pruner<'_> {
    fn stack(&mut self, old_stack: u32) -> u32 {
        if let Some(&known) = self.stacks.get(&old_stack) {
            return known;
        }
        let ids: Vec<u32> = self.old.frame_ids(old_stack).collect();
        let stack = ids.into_iter().rev().fold(0, |caller, id| self.node(caller, id));
        self.stacks.insert(old_stack, stack);
        stack
    }

    fn label_set(&mut self, set: u32) -> u32 {
        *self.label_sets.entry(set).or_insert_with(|| match self.old.labels(set) {
            [] => 0,
            labels => push(&mut self.definitions.label_sets, LabelSet { labels: labels.to_vec() }),
        })
    }
}

/// Gives a record's stacks and label sets the numbers of other tables.
pub(super) trait Renumbering {
    fn stack(&mut self, old: u32) -> u32;

    fn label_set(&mut self, old: u32) -> u32;

    fn renumber(&mut self, record: &mut ProcessRecord) {
        for changes in record.intervals.iter_mut().flat_map(|interval| &mut interval.changes) {
            for stack in &mut changes.stacks {
                *stack = self.stack(*stack);
            }
            for set in &mut changes.label_sets {
                *set = self.label_set(*set);
            }
        }
        for stack in record.contents.iter_mut().flat_map(|look| &mut look.rows).flat_map(|row| row.stacks_mut()) {
            *stack = self.stack(*stack);
        }
        for event in &mut record.timeline.events {
            event.stack = self.stack(event.stack);
            event.label_set = self.label_set(event.label_set);
        }
    }
}
