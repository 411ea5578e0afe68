//! One set of tables for the recordings of several processes. What is equal in two of them is entered once.

use memsampler_recording::Tables;
use memsampler_recording::schema::{Definitions, Frame, Label, LabelSet, Module};
use rustc_hash::FxHashMap;

use super::member::PID_LABEL;
use crate::paths::Paths;
use crate::rows::Row;
use crate::stack_memo::StackMemo;

/// A frame's kind, name, new module, offset, file and line, and whether it was inlined.
type FrameKey<'a> = (i32, &'a str, u32, u64, &'a str, u32, bool);

#[derive(Default)]
pub(super) struct JointTables<'a> {
    definitions: Definitions,
    /// By path, build id and address.
    modules: FxHashMap<(&'a str, &'a [u8], u64), u32>,
    frames: FxHashMap<FrameKey<'a>, u32>,
    stacks: Paths,
}

impl<'a> JointTables<'a> {
    /// Begins to take over what one process uses of its `tables`.
    pub(super) fn renumbering(&mut self, tables: &'a Tables, pid: u32) -> Renumbering<'_, 'a> {
        let frames = vec![0; tables.frames().len()];
        Renumbering { joint: self, tables, pid, frames, stacks: StackMemo::default(), label_sets: FxHashMap::default() }
    }

    fn module(&mut self, module: &'a Module) -> u32 {
        *self.modules.entry((&module.path, &module.build_id, module.start)).or_insert_with(|| {
            self.definitions.modules.push(module.clone());
            self.definitions.modules.len() as u32
        })
    }

    fn frame(&mut self, tables: &'a Tables, frame: &'a Frame) -> u32 {
        let module = tables.module_of(frame).map_or(0, |module| self.module(module));
        let key = (frame.kind, &*frame.name, module, frame.offset, &*frame.file, frame.line, frame.inlined);
        *self.frames.entry(key).or_insert_with(|| {
            self.definitions.frames.push(Frame { module, ..frame.clone() });
            self.definitions.frames.len() as u32
        })
    }

    pub(super) fn finish(self) -> Tables {
        self.stacks.into_tables(self.definitions)
    }
}

/// Gives the numbers of one process's tables their numbers in the joint ones.
pub(super) struct Renumbering<'j, 'a> {
    joint: &'j mut JointTables<'a>,
    tables: &'a Tables,
    pid: u32,
    /// The new number of each frame, or 0 if it has none yet.
    frames: Vec<u32>,
    stacks: StackMemo<u32>,
    label_sets: FxHashMap<u32, u32>,
}

impl Renumbering<'_, '_> {
    pub(super) fn stack(&mut self, stack: u32) -> u32 {
        let Self { joint, tables, frames, stacks, .. } = self;
        stacks.of(tables, stack, |caller, index| {
            if frames[index] == 0 {
                frames[index] = joint.frame(tables, &tables.frames()[index]);
            }
            joint.stacks.child(caller, frames[index])
        })
    }

    /// The new set also names the process.
    pub(super) fn label_set(&mut self, set: u32) -> u32 {
        *self.label_sets.entry(set).or_insert_with(|| {
            let pid = Label::new(PID_LABEL, self.pid.to_string());
            let sets = &mut self.joint.definitions.label_sets;
            sets.push(LabelSet { labels: [self.tables.labels(set), &[pid]].concat() });
            sets.len() as u32
        })
    }

    pub(super) fn row(&mut self, row: Row) -> Row {
        Row { stack: self.stack(row.stack), labels: self.label_set(row.labels), ..row }
    }
}
