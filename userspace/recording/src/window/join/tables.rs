//! One set of tables for many windows, in which equal entries have one number.

use std::collections::HashMap;
use std::hash::Hash;

use prost::Message;

use crate::schema::{Definitions, Frame, LabelSet};
use crate::tables::Tables;
use crate::window::prune::Renumbering;

#[derive(Default)]
pub(super) struct CommonTables {
    pub(super) tables: Tables,
    /// Modules and frames go by their encoding.
    modules: HashMap<Vec<u8>, u32>,
    frames: HashMap<Vec<u8>, u32>,
    stacks: HashMap<(u32, u32), u32>,
    label_sets: HashMap<LabelSet, u32>,
}

/// The common numbers of one window's stacks and label sets.
pub(super) struct Translation {
    stacks: Vec<u32>,
    label_sets: Vec<u32>,
}

/// The number of `key`. If it is new, `define` is called.
fn intern<K: Hash + Eq>(numbers: &mut HashMap<K, u32>, key: K, define: impl FnOnce()) -> u32 {
    let next = numbers.len() as u32 + 1;
    *numbers.entry(key).or_insert_with(|| {
        define();
        next
    })
}

/// Numbers count from 1, and 0 stays 0.
fn translated(numbers: &[u32], old: u32) -> u32 {
    numbers.get((old as usize).wrapping_sub(1)).copied().unwrap_or(0)
}

impl CommonTables {
    pub(super) fn add(&mut self, window: &Tables) -> Result<Translation, &'static str> {
        let mut new = Definitions::default();
        let mut modules = Vec::new();
        for module in window.modules() {
            modules.push(intern(&mut self.modules, module.encode_to_vec(), || new.modules.push(module.clone())));
        }
        let mut frames = Vec::new();
        for frame in window.frames() {
            let frame = Frame { module: translated(&modules, frame.module), ..frame.clone() };
            frames.push(intern(&mut self.frames, frame.encode_to_vec(), || new.frames.push(frame)));
        }
        let mut stacks = Vec::new();
        for (caller, frame) in (1..).map_while(|stack| window.stack_node(stack)) {
            let caller = translated(&stacks, caller);
            let frame = translated(&frames, frame);
            stacks.push(intern(&mut self.stacks, (caller, frame), || {
                new.stack_callers.push(caller);
                new.stack_frames.push(frame);
            }));
        }
        let mut label_sets = Vec::new();
        for labels in window.label_sets() {
            let set = LabelSet { labels: labels.clone() };
            label_sets.push(intern(&mut self.label_sets, set.clone(), || new.label_sets.push(set)));
        }
        self.tables.extend(new)?;
        Ok(Translation { stacks, label_sets })
    }
}

impl Renumbering for Translation {
    fn stack(&mut self, old: u32) -> u32 {
        translated(&self.stacks, old)
    }

    fn label_set(&mut self, old: u32) -> u32 {
        translated(&self.label_sets, old)
    }
}
