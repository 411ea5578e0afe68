//! Pairs the objects and the references of a heap that a runtime walks itself, and sends as two streams.

use std::collections::VecDeque;

use crate::builder::Builder;
use crate::nodes::Nodes;
use crate::paths::Root;
use crate::shape::{Kind, Shape};

const BYTES_PER_ROOT: u64 = 32;

/// An object whose references have not all come.
struct Waiting {
    address: u64,
    shape: Shape,
    references: u64,
}

/// A heap. Objects and their references arrive as two streams, either of which may run ahead or end early.
pub struct Graph {
    builder: Builder,
    objects: VecDeque<Waiting>,
    references: VecDeque<u64>,
    /// The most bytes that those two have held.
    backlog: u64,
    roots: Vec<(Root, u64)>,
}

impl Default for Graph {
    fn default() -> Self {
        Self::within(u64::MAX)
    }
}

impl Graph {
    /// A graph that stops growing when it and its analysis would need more than about `bytes`.
    pub fn within(bytes: u64) -> Self {
        let builder = Builder::within(bytes);
        Self { builder, objects: VecDeque::new(), references: VecDeque::new(), backlog: 0, roots: Vec::new() }
    }

    /// Adds an object, which owns the next `references` of those that [`Self::add_reference`] is given.
    pub fn add_object(&mut self, address: u64, size: u64, type_number: u32, references: u64) {
        if self.has_room() {
            self.objects.push_back(Waiting {
                address,
                shape: Shape { type_number, size, kind: Kind::Object },
                references,
            });
            self.pair();
        }
    }

    /// Adds the next reference. One to an address that has no object leads nowhere.
    pub fn add_reference(&mut self, target: u64) {
        if self.has_room() {
            self.references.push_back(target);
            self.pair();
        }
    }

    /// Adds a strong root. Weak ones do not belong here.
    pub fn add_root(&mut self, root: Root, target: u64) {
        if self.builder.reserve(BYTES_PER_ROOT) {
            self.roots.push((root, target));
        }
    }

    /// Adds a dependent handle, which keeps `value` alive for as long as `key` is.
    pub fn add_dependent(&mut self, key: u64, value: u64) {
        self.builder.add_dependent(key, value);
    }

    /// Whether anything was left out for lack of memory.
    pub fn is_full(&self) -> bool {
        self.builder.is_full()
    }

    /// Whether the objects own exactly the references that were added.
    pub fn is_balanced(&self) -> bool {
        self.objects.is_empty() && self.references.is_empty()
    }

    /// After one refusal everything is refused, since a gap would give references to the wrong objects.
    fn has_room(&mut self) -> bool {
        let waiting = (self.objects.len() * size_of::<Waiting>() + self.references.len() * size_of::<u64>()) as u64;
        let growth = waiting.saturating_sub(self.backlog);
        self.backlog += growth;
        self.builder.reserve(growth)
    }

    fn pair(&mut self) {
        while self.objects.front().is_some_and(|object| object.references <= self.references.len() as u64) {
            self.add_first_waiting();
        }
    }

    fn add_first_waiting(&mut self) {
        if let Some(Waiting { address, shape, references }) = self.objects.pop_front() {
            let count = references.min(self.references.len() as u64) as usize;
            self.builder.add_regardless(address, shape, self.references.drain(..count));
        }
    }

    /// The objects that still wait get what references there are.
    pub(crate) fn finish(mut self) -> (Nodes, Vec<(Root, u64)>) {
        while !self.objects.is_empty() {
            self.add_first_waiting();
        }
        (self.builder.finish(), self.roots)
    }
}
