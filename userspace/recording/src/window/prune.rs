//! Tables that hold only what a recording uses.

use std::collections::HashMap;

use crate::read::ProcessRecord;
use crate::schema::{Definitions, Frame, LabelSet};
use crate::tables::Tables;

/// Copies what is referred to, under new numbers.
pub(super) struct Pruner<'a> {
    old: &'a Tables,
    pub(super) definitions: Definitions,
    modules: HashMap<u32, u32>,
    frames: HashMap<u32, u32>,
    stacks: HashMap<u32, u32>,
    /// By the new caller and the old frame.
    nodes: HashMap<(u32, u32), u32>,
    label_sets: HashMap<u32, u32>,
}

fn push<T>(table: &mut Vec<T>, entry: T) -> u32 {
    table.push(entry);
    table.len() as u32
}

impl<'a> Pruner<'a> {
    pub(super) fn new(old: &'a Tables) -> Self {
        let (definitions, modules, frames, stacks, nodes, label_sets) = Default::default();
        Self { old, definitions, modules, frames, stacks, nodes, label_sets }
    }

    fn stack(&mut self, stack: u32) -> u32 {
        let Self { old, definitions: new, modules, frames, nodes, .. } = self;
        *self.stacks.entry(stack).or_insert_with(|| {
            let ids: Vec<u32> = old.frame_ids(stack).collect();
            ids.into_iter().rev().fold(0, |caller, id| {
                *nodes.entry((caller, id)).or_insert_with(|| {
                    let frame = *frames.entry(id).or_insert_with(|| {
                        let frame = old.frame(id).cloned().unwrap_or_default();
                        let module = old.module_of(&frame).map_or(0, |module| {
                            *modules.entry(frame.module).or_insert_with(|| push(&mut new.modules, module.clone()))
                        });
                        push(&mut new.frames, Frame { module, ..frame })
                    });
                    new.stack_callers.push(caller);
                    push(&mut new.stack_frames, frame)
                })
            })
        })
    }

    fn label_set(&mut self, set: u32) -> u32 {
        *self.label_sets.entry(set).or_insert_with(|| match self.old.labels(set) {
            [] => 0,
            labels => push(&mut self.definitions.label_sets, LabelSet { labels: labels.to_vec() }),
        })
    }

    pub(super) fn renumber(&mut self, record: &mut ProcessRecord) {
        for changes in record.intervals.iter_mut().flat_map(|interval| &mut interval.changes) {
            changes.stacks.iter_mut().for_each(|stack| *stack = self.stack(*stack));
            changes.label_sets.iter_mut().for_each(|set| *set = self.label_set(*set));
        }
        for event in &mut record.timeline.events {
            event.stack = self.stack(event.stack);
            event.label_set = self.label_set(event.label_set);
        }
    }
}
