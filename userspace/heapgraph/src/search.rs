//! A breadth-first search, which charges each node to the shortest path from the first roots that reach it.

use std::collections::VecDeque;

use crate::bits::Bits;
use crate::nodes::{Nodes, prefetch};
use crate::paths::{EMPTY, Path, Paths, Step};
use crate::shape::Kind;

const HOLDERS_AT_ONCE: usize = 64;
const PREFETCHED_EDGES: usize = 1024;
/// A node with this many references is a container.
const FEWEST_ENTRIES: usize = 64;

/// What a type means to the reader of a path.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TypeRole {
    /// It is the application's, so it is never left out.
    pub is_own: bool,
    /// It is a runtime's.
    pub is_managed: bool,
    /// It only describes blocks, so it shows only at the end of a path.
    pub is_description: bool,
}

/// The state of a search. The caller gives it roots, from the most telling to the least, and spreads after each group.
pub struct Search<'a> {
    nodes: &'a Nodes,
    roles: &'a [TypeRole],
    /// The type that stands for all described blocks below a runtime's object.
    foreign_blocks: Option<u32>,
    paths: Paths,
    path_of: Vec<u32>,
    queue: VecDeque<u32>,
    /// The weak edges that wait, each as its holder's path and its node.
    weak: Vec<(u32, u32)>,
    has_weak_edge: Bits,
    /// Blocks that an object points to, whose own pointers wait.
    border: Vec<u32>,
}

impl<'a> Search<'a> {
    /// `roles` covers every type. Past `max_paths`, paths lose their middle.
    pub fn new(nodes: &'a Nodes, roles: &'a [TypeRole], foreign_blocks: Option<u32>, max_paths: usize) -> Self {
        Self {
            nodes,
            roles,
            foreign_blocks,
            paths: Paths::new(max_paths.max(1), roles.iter().map(|role| role.is_own).collect()),
            path_of: vec![EMPTY; nodes.count() as usize],
            queue: VecDeque::new(),
            weak: Vec::new(),
            has_weak_edge: Bits::default(),
            border: Vec::new(),
        }
    }

    /// Whether a node has a path.
    #[inline]
    pub fn has_reached(&self, node: u32) -> bool {
        self.path_of[node as usize] != EMPTY
    }

    /// Gives a node to a root, unless it is taken, and says whether it did. The search does not go on from there.
    #[inline]
    pub fn claim(&mut self, root: Step, node: u32) -> bool {
        let is_free = !self.has_reached(node);
        if is_free {
            self.path_of[node as usize] = self.paths.start(root, self.nodes.shape(node).type_number);
        }
        is_free
    }

    /// Lets the next spread go on from a node that was claimed.
    #[inline]
    pub fn resume_at(&mut self, node: u32) {
        self.queue.push_back(node);
    }

    /// Claims a node, and lets the next spread go on from it.
    #[inline]
    pub fn add_root(&mut self, root: Step, node: u32) {
        if self.claim(root, node) {
            self.resume_at(node);
        }
    }

    /// Follows the strong edges.
    pub fn spread(&mut self) {
        while !self.queue.is_empty() {
            let count = self.queue.len().min(HOLDERS_AT_ONCE);
            // In a list there is nothing to overlap.
            if count > 1 {
                self.prefetch(count);
            }
            self.take_holders(count);
        }
        self.queue.shrink_to(HOLDERS_AT_ONCE);
    }

    /// Brings into the cache what the next `count` holders need.
    fn prefetch(&self, count: usize) {
        let nodes = self.nodes;
        let holders = || self.queue.iter().copied().take(count);
        prefetch(&nodes.edges_of, holders());
        prefetch(&nodes.edges.words, holders().map(|holder| nodes.edges_of[holder as usize]));
        let edges = holders().flat_map(|holder| nodes.edges(holder)).take(PREFETCHED_EDGES);
        let targets: Vec<u32> = edges.map(|edge| edge.node()).collect();
        prefetch(&self.path_of, holders().chain(targets.iter().copied()));
        prefetch(&nodes.shape_of, targets.into_iter());
    }

    fn take_holders(&mut self, count: usize) {
        let nodes = self.nodes;
        for _ in 0..count {
            let Some(holder) = self.queue.pop_front() else { return };
            let path = self.path_of[holder as usize];
            for edge in nodes.edges(holder) {
                if self.has_reached(edge.node()) {
                    continue;
                }
                if !edge.is_weak() {
                    self.visit(path, edge.node());
                } else if self.has_weak_edge.insert(edge.node()) {
                    self.weak.push((path, edge.node()));
                }
            }
            for value in nodes.dependents(holder) {
                if !self.has_reached(value) {
                    self.path_of[value as usize] = self.paths.follow_dependent(path, nodes.shape(value).type_number);
                    self.queue.push_back(value);
                }
            }
        }
    }

    /// Follows the strong edges and then the weak ones, but stops at each block that an object points to.
    pub fn spread_weakly(&mut self) {
        self.spread();
        while !self.weak.is_empty() {
            for (path, node) in std::mem::take(&mut self.weak) {
                if !self.has_reached(node) {
                    self.visit(path, node);
                }
            }
            self.spread();
        }
    }

    /// Follows all edges. An object's native part often points back into its library's or the runtime's tables, so
    /// the caller does this only when those have had their turn.
    pub fn spread_fully(&mut self) {
        self.spread_weakly();
        while !self.border.is_empty() {
            self.queue.extend(self.border.drain(..));
            self.spread_weakly();
        }
    }

    #[inline]
    fn visit(&mut self, mut holder: u32, node: u32) {
        let shape = self.nodes.shape(node);
        let crosses_border = shape.kind == Kind::Block && self.role_at(holder).is_managed;
        if self.role_at(holder).is_description {
            holder = self.paths.get(holder).parent;
        }
        let is_foreign = self.roles[shape.type_number as usize].is_description && self.role_at(holder).is_managed;
        let type_number = self.foreign_blocks.filter(|_| is_foreign).unwrap_or(shape.type_number);
        let is_container = || self.nodes.edges(node).nth(FEWEST_ENTRIES - 1).is_some();
        self.path_of[node as usize] = self.paths.follow(holder, type_number, is_container);
        if crosses_border {
            self.border.push(node);
        } else {
            self.queue.push_back(node);
        }
    }

    #[inline]
    fn role_at(&self, path: u32) -> TypeRole {
        match self.paths.get(path).step {
            Step::Type(number) => self.roles[number as usize],
            _ => TypeRole::default(),
        }
    }

    /// The paths from number 1 on, and each node's path, or 0 if it has none.
    pub fn finish(self) -> (Vec<Path>, Vec<u32>) {
        (self.paths.into_list(), self.path_of)
    }
}
