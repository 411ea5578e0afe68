//! Objects and blocks in the order of their addresses: eight bytes for each, and four for an edge.

use crate::addresses::{Cursor, Index};
use crate::bits::AddressFilter;
use crate::edges::{Edge, EdgeLists};
use crate::shape::{Shape, Shapes};

/// An object or a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Node {
    /// Its place among all nodes.
    pub number: u32,
    /// Its first byte.
    pub address: u64,
    /// Its type, size and kind.
    pub shape: Shape,
}

impl Node {
    /// Its bytes.
    #[inline]
    pub fn range(&self) -> std::ops::Range<u64> {
        self.address..self.address.saturating_add(self.shape.size)
    }
}

/// A graph whose nodes are fixed, though they may still get other types and more edges.
pub struct Nodes {
    pub(crate) index: Index,
    pub(crate) filter: AddressFilter,
    pub(crate) shapes: Shapes,
    pub(crate) shape_of: Vec<u32>,
    pub(crate) edges: EdgeLists,
    pub(crate) edges_of: Vec<u32>,
    /// Keys and the values that they keep alive, in order.
    pub(crate) dependents: Vec<(u32, u32)>,
    pub(crate) spare_edges: usize,
    pub(crate) is_full: bool,
}

impl Nodes {
    /// How many there are.
    pub fn count(&self) -> u32 {
        self.index.len
    }

    /// Whether anything was left out for lack of memory.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// The node that holds `address`.
    #[inline]
    pub fn find(&self, address: u64) -> Option<Node> {
        if !self.filter.passes(address) {
            return None;
        }
        let (number, start) = self.index.at_or_below(address)?;
        let shape = self.shape(number);
        (address - start < shape.size.max(1)).then_some(Node { number, address: start, shape })
    }

    /// Brings into the cache what [`Self::find`] needs for these addresses. Each step is taken for all of them before
    /// the next, so that none waits for another's memory.
    pub fn prefetch(&self, addresses: impl Iterator<Item = u64>) {
        let likely = addresses.filter(|&address| self.filter.passes(address));
        let mut numbers: Vec<u32> = likely.filter_map(|address| self.index.granules.known_number(address)).collect();
        numbers.iter_mut().for_each(|number| *number = self.index.rank(*number).saturating_sub(1));
        prefetch(&self.shape_of, numbers.into_iter());
    }

    /// The node after `cursor`. Unlike an iterator, this lets the caller change the graph on the way.
    #[inline]
    pub fn next(&self, cursor: &mut Cursor) -> Option<Node> {
        let (number, address) = self.index.next(cursor)?;
        Some(Node { number, address, shape: self.shape(number) })
    }

    /// All nodes, in order.
    pub fn iter(&self) -> impl Iterator<Item = Node> {
        let mut cursor = Cursor::default();
        std::iter::from_fn(move || self.next(&mut cursor))
    }

    /// A node's type, size and kind.
    #[inline]
    pub fn shape(&self, node: u32) -> Shape {
        self.shapes.list[self.shape_of[node as usize] as usize]
    }

    /// Changes what a node is said to be. Its size must not grow.
    #[inline]
    pub fn set_shape(&mut self, node: u32, shape: Shape) {
        self.shape_of[node as usize] = self.shapes.number(shape);
    }

    /// What a node points to.
    #[inline]
    pub fn edges(&self, node: u32) -> impl Iterator<Item = Edge> {
        let words = &self.edges.words[self.edges.range(self.edges_of[node as usize])];
        words.iter().map(|&word| Edge(word)).filter(|&edge| edge != Edge::DANGLING)
    }

    /// Gives a node more edges, if they fit. Its old ones are copied, so call this once for a node.
    #[inline]
    pub fn add_edges(&mut self, node: u32, edges: &[Edge]) {
        if edges.is_empty() {
            return;
        }
        let old = self.edges.range(self.edges_of[node as usize]);
        let Some(spare) = self.spare_edges.checked_sub(old.len() + edges.len()) else {
            self.is_full = true;
            return;
        };
        self.spare_edges = spare;
        let start = self.edges.words.len();
        self.edges.words.extend_from_within(old);
        self.edges.words.extend(edges.iter().map(|edge| edge.0));
        self.edges_of[node as usize] = self.edges.close(start);
    }

    /// How many more edges fit.
    pub fn spare_edges(&self) -> usize {
        self.spare_edges
    }

    pub(crate) fn dependents(&self, key: u32) -> impl Iterator<Item = u32> {
        let pairs = &self.dependents[self.dependents.partition_point(|pair| pair.0 < key)..];
        pairs.iter().take_while(move |pair| pair.0 == key).map(|pair| pair.1)
    }
}

/// Loads these entries of a column. The loads do not depend on each other, so their cache misses overlap.
#[inline]
pub(crate) fn prefetch(column: &[u32], places: impl Iterator<Item = u32>) {
    std::hint::black_box(places.filter_map(|place| column.get(place as usize)).fold(0, |sum, entry| sum ^ entry));
}
