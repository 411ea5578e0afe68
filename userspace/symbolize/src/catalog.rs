//! Assigns the ids of a recording, and collects the definitions that are not written yet.

use memsampler_facts::FrameKind;
use memsampler_recording::schema::{Definitions, Frame, Label, LabelSet, Module, Renamed};
use rustc_hash::FxHashMap;

/// The limit on stacks, which then take about 40 MB. A busy ASP.NET service has a few hundred thousand.
const MAX_STACKS: usize = if cfg!(test) { 1 << 10 } else { 1 << 21 };
/// The further stacks that are allowed for notes, types and kernel frames, which go on top of known stacks.
const RESERVE: usize = MAX_STACKS / 2;
/// A target chooses its own thread and file names, and may make up new ones for ever.
const MAX_NAMES: usize = 1 << 16;
const OVERFLOW: &str = "[too many stacks]";

/// Numbers for modules, frames, stacks and label sets.
#[derive(Default)]
pub struct Catalog {
    new: Definitions,
    modules: u32,
    frames: u32,
    stacks: FxHashMap<(u32, u32), u32>,
    named_frames: FxHashMap<FrameKind, FxHashMap<String, u32>>,
    label_sets: FxHashMap<Vec<Label>, u32>,
    labels_by_set: Vec<Vec<Label>>,
    overflowed: u64,
}

impl Catalog {
    pub(crate) fn module(&mut self, module: Module) -> u32 {
        self.new.modules.push(module);
        self.modules += 1;
        self.modules
    }

    pub(crate) fn frame(&mut self, frame: Frame) -> u32 {
        self.new.frames.push(frame);
        self.frames += 1;
        self.frames
    }

    pub(crate) fn rename(&mut self, id: u32, frame: Frame) {
        self.new.renamed.push(Renamed { id, frame: Some(frame) });
    }

    pub(crate) fn named_frame(&mut self, kind: FrameKind, name: &str) -> u32 {
        let known = self.named_frames.entry(kind).or_default();
        if let Some(&id) = known.get(name) {
            return id;
        }
        if known.len() >= MAX_NAMES && name != OVERFLOW {
            self.overflowed += 1;
            return self.named_frame(FrameKind::Note, OVERFLOW);
        }
        let id = self.frame(Frame { kind: kind.into(), name: name.to_owned(), ..Frame::default() });
        self.named_frames.entry(kind).or_default().insert(name.to_owned(), id);
        id
    }

    /// The stack `caller` with these frames of the program, unless that is new and the table is full.
    pub(crate) fn try_calls(&mut self, caller: u32, frames: &[u32]) -> Option<u32> {
        frames.iter().try_fold(caller, |stack, &frame| self.call_within(MAX_STACKS, stack, frame))
    }

    pub(crate) fn call(&mut self, caller: u32, frame: u32) -> u32 {
        self.call_within(MAX_STACKS + RESERVE, caller, frame).unwrap_or_else(|| self.overflow())
    }

    fn call_within(&mut self, limit: usize, caller: u32, frame: u32) -> Option<u32> {
        if self.stacks.len() < limit {
            Some(self.insert(caller, frame))
        } else {
            self.stacks.get(&(caller, frame)).copied()
        }
    }

    fn insert(&mut self, caller: u32, frame: u32) -> u32 {
        let next = self.stacks.len() as u32 + 1;
        *self.stacks.entry((caller, frame)).or_insert_with(|| {
            self.new.stack_callers.push(caller);
            self.new.stack_frames.push(frame);
            next
        })
    }

    /// The stack `caller` with one more frame, which has only a name.
    pub fn push(&mut self, caller: u32, kind: FrameKind, name: &str) -> u32 {
        let frame = self.named_frame(kind, name);
        self.call(caller, frame)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.stacks.len() >= MAX_STACKS
    }

    /// Returns the stack that stands for every new stack once the table is full.
    pub(crate) fn overflow(&mut self) -> u32 {
        self.overflowed += 1;
        let frame = self.named_frame(FrameKind::Note, OVERFLOW);
        self.insert(0, frame)
    }

    /// The number of a set of sample labels.
    pub fn label_set(&mut self, labels: Vec<Label>) -> u32 {
        if self.label_sets.len() >= MAX_NAMES && !self.label_sets.contains_key(&labels) {
            self.overflowed += 1;
            return 0;
        }
        let next = self.label_sets.len() as u32 + 1;
        *self.label_sets.entry(labels).or_insert_with_key(|labels| {
            self.labels_by_set.push(labels.clone());
            self.new.label_sets.push(LabelSet { labels: labels.clone() });
            next
        })
    }

    /// The labels in a set.
    pub fn labels(&self, set: u32) -> &[Label] {
        self.labels_by_set.get((set as usize).wrapping_sub(1)).map_or(&[], Vec::as_slice)
    }

    /// The set that is `set` with `key` given this value.
    pub fn relabel(&mut self, set: u32, key: &str, value: &str) -> u32 {
        let old = self.labels(set).iter();
        self.label_set(old.filter(|label| label.key != key).cloned().chain([Label::new(key, value)]).collect())
    }

    /// What was defined since the last call. It must be written before anything that refers to it.
    pub fn take_definitions(&mut self) -> Option<Definitions> {
        Some(std::mem::take(&mut self.new)).filter(|new| *new != Definitions::default())
    }

    /// How many stacks and names did not fit.
    pub fn overflowed(&self) -> u64 {
        self.overflowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ProcessCode, Symbolizer};
    use memsampler_unwind::{RawFrame, RawStack};

    #[test]
    fn a_full_table_keeps_the_stacks_that_it_has_and_counts_the_others() {
        let mut symbolizer = Symbolizer::default();
        let mut code = ProcessCode::default();
        let mut stack = |address: usize| {
            let raw = RawStack { frames: vec![RawFrame { address: address as u64, image: None }], whole: true };
            symbolizer.user_stack(&mut code, 0, &raw, 1)
        };
        let known: Vec<u32> = (0..MAX_STACKS).map(&mut stack).collect();
        let overflow = stack(MAX_STACKS);
        assert_eq!([stack(7), stack(MAX_STACKS + 1)], [known[7], overflow]);
        let catalog = &mut symbolizer.catalog;
        assert_eq!((catalog.overflowed(), catalog.push(0, FrameKind::Note, OVERFLOW)), (2, overflow));
        let leaves: Vec<u32> = known.iter().map(|&stack| catalog.push(stack, FrameKind::Data, "leaf")).collect();
        assert!(leaves[0] != overflow && leaves[MAX_STACKS - 1] == overflow);
        assert_eq!(catalog.stacks.len(), MAX_STACKS + RESERVE);
    }

    #[test]
    fn names_and_sets_of_labels_past_the_limit_are_counted() {
        let mut catalog = Catalog::default();
        let mut add = |number: usize| {
            let name = number.to_string();
            (catalog.named_frame(FrameKind::Data, &name), catalog.relabel(0, "thread", &name))
        };
        let all: Vec<_> = (0..=MAX_NAMES).chain([0]).map(&mut add).collect();
        assert_eq!(all[MAX_NAMES..], [(catalog.named_frame(FrameKind::Note, OVERFLOW), 0), all[0]]);
        assert_eq!(catalog.overflowed(), 2);
    }
}
