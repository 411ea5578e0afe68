//! The modules, frames, stacks and label sets that chunks refer to by number.

use std::collections::HashMap;

use crate::chunk::BATCH;
use crate::schema::{Definitions, Frame, Label, LabelSet, Module};

/// Everything defined so far.
#[derive(Debug, Clone, Default)]
pub struct Tables {
    modules: Vec<Module>,
    frames: Vec<Frame>,
    /// The caller's stack and the leaf frame.
    stacks: Vec<(u32, u32)>,
    /// The outermost frame of each stack.
    roots: Vec<u32>,
    label_sets: Vec<Vec<Label>>,
}

fn numbered<T>(table: &[T], id: u32) -> Option<&T> {
    table.get((id as usize).checked_sub(1)?)
}

impl Tables {
    /// Adds definitions. A stack may refer only to what precedes it, which rules out cycles.
    pub fn extend(&mut self, new: Definitions) -> Result<(), &'static str> {
        self.modules.extend(new.modules);
        self.frames.extend(new.frames);
        self.label_sets.extend(new.label_sets.into_iter().map(|set| set.labels));
        for (caller, frame) in new.stack_callers.into_iter().zip(new.stack_frames) {
            if caller as usize > self.stacks.len() || self.frame(frame).is_none() {
                return Err("a stack refers to something undefined");
            }
            self.stacks.push((caller, frame));
            self.roots.push(numbered(&self.roots, caller).copied().unwrap_or(frame));
        }
        for renamed in new.renamed {
            let old =
                self.frames.get_mut((renamed.id as usize).wrapping_sub(1)).ok_or("a renamed frame is undefined")?;
            *old = renamed.frame.unwrap_or_default();
        }
        Ok(())
    }

    /// Replaces each given frame with a list: a function, followed by those inlined into it. Call this only once
    /// nothing more will be added.
    ///
    /// Every stack keeps its number, so afterwards a caller's number may be higher than its callee's.
    pub fn replace_frames(&mut self, replacements: impl IntoIterator<Item = (u32, Vec<Frame>)>) {
        let mut outer_ids = HashMap::new();
        for (id, mut frames) in replacements {
            let Some((old, innermost)) = self.frames.get_mut((id as usize).wrapping_sub(1)).zip(frames.pop()) else {
                continue;
            };
            *old = innermost;
            let first = self.frames.len() as u32 + 1;
            self.frames.extend(frames);
            outer_ids.insert(id, first..self.frames.len() as u32 + 1);
        }
        for index in 0..self.stacks.len() {
            let root = self.roots[index];
            self.roots[index] = outer_ids.get(&root).and_then(|outer| outer.clone().next()).unwrap_or(root);
            for outer in outer_ids.get(&self.stacks[index].1).cloned().unwrap_or_default() {
                self.stacks.push((self.stacks[index].0, outer));
                self.roots.push(self.roots[index]);
                self.stacks[index].0 = self.stacks.len() as u32;
            }
        }
    }

    /// Returns the definitions that rebuild these tables, in pieces that each fit a chunk. It must not be used after
    /// [`Self::replace_frames`].
    pub fn definitions(&self) -> impl Iterator<Item = Definitions> {
        let empty = Definitions::default;
        let modules = self.modules.chunks(BATCH).map(move |some| Definitions { modules: some.to_vec(), ..empty() });
        let frames = self.frames.chunks(BATCH).map(move |some| Definitions { frames: some.to_vec(), ..empty() });
        let stacks = self.stacks.chunks(BATCH).map(move |some| {
            let (stack_callers, stack_frames) = some.iter().copied().unzip();
            Definitions { stack_callers, stack_frames, ..empty() }
        });
        let label_sets = self.label_sets.chunks(BATCH).map(move |some| Definitions {
            label_sets: some.iter().map(|labels| LabelSet { labels: labels.clone() }).collect(),
            ..empty()
        });
        modules.chain(frames).chain(stacks).chain(label_sets)
    }

    /// All modules. The first has the number 1.
    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    /// All frames. The first has the number 1.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// One frame.
    pub fn frame(&self, id: u32) -> Option<&Frame> {
        numbered(&self.frames, id)
    }

    /// The module that holds `frame`.
    pub fn module_of(&self, frame: &Frame) -> Option<&Module> {
        numbered(&self.modules, frame.module)
    }

    /// The stack of a stack's caller, and its leaf frame.
    pub fn stack_node(&self, stack: u32) -> Option<(u32, u32)> {
        numbered(&self.stacks, stack).copied()
    }

    /// The number of stacks, which is also the number of the last.
    pub fn stack_count(&self) -> usize {
        self.stacks.len()
    }

    /// A stack's outermost frame.
    pub fn root(&self, stack: u32) -> Option<&Frame> {
        self.frame(*numbered(&self.roots, stack)?)
    }

    /// The numbers of a stack's frames, leaf first.
    pub fn frame_ids(&self, stack: u32) -> impl Iterator<Item = u32> {
        let nodes = std::iter::successors(numbered(&self.stacks, stack), |node| numbered(&self.stacks, node.0));
        nodes.map(|node| node.1)
    }

    /// A stack's frames, leaf first.
    pub fn stack(&self, stack: u32) -> impl Iterator<Item = &Frame> {
        self.frame_ids(stack).filter_map(|id| self.frame(id))
    }

    /// All sets of sample labels. The first has the number 1.
    pub fn label_sets(&self) -> &[Vec<Label>] {
        &self.label_sets
    }

    /// A set of sample labels.
    pub fn labels(&self, set: u32) -> &[Label] {
        numbered(&self.label_sets, set).map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_frame_becomes_several_in_every_stack() {
        let frames = |names: &str| names.chars().map(|name| Frame { name: name.into(), ..Frame::default() }).collect();
        let mut tables = Tables::default();
        let stack_callers = vec![0, 1, 2, 3];
        let stack_frames = vec![1, 2, 3, 2];
        tables
            .extend(Definitions { frames: frames("a?z"), stack_callers, stack_frames, ..Default::default() })
            .unwrap();
        tables.replace_frames([
            (2, frames("bcd")),
            (3, frames("e")),
            (1, frames("")),
            (0, frames("x")),
            (99, frames("x")),
        ]);
        let names = [1, 2, 3, 4].map(|stack| tables.stack(stack).map(|frame| frame.name.as_str()).collect::<String>());
        assert_eq!(names, ["a", "dcba", "edcba", "dcbedcba"]);

        tables.replace_frames([(1, frames("xy"))]);
        for stack in 1..=tables.stack_count() as u32 {
            assert_eq!([tables.root(stack), tables.stack(stack).last()].map(|root| &*root.unwrap().name), ["x"; 2]);
        }
    }
}
