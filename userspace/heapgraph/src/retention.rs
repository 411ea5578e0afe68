//! Charges each object to the shortest path from the first kind of root that reaches it.

use std::collections::VecDeque;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::graph::{Graph, Root};
use crate::index::Index;
use crate::paths::{EMPTY, Path, Paths, Step};

const HOLDERS_AT_ONCE: usize = 64;
const MAX_EDGES: usize = 512;

/// The part of the heap that an object is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Generation {
    /// It has survived no collection.
    Zero,
    /// It has survived one.
    One,
    /// It has survived more.
    Two,
    /// The large object heap.
    Large,
    /// The pinned object heap.
    Pinned,
}

impl Generation {
    /// From the youngest.
    pub const ALL: [Self; 5] = [Self::Zero, Self::One, Self::Two, Self::Large, Self::Pinned];

    /// The value of the `generation` label.
    pub fn label(self) -> &'static str {
        ["0", "1", "2", "large", "pinned"][self as usize]
    }
}

/// A type of object.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Type {
    /// The name, spelled as in source code.
    pub name: String,
    /// Whether it has a finalizer.
    pub is_finalizable: bool,
}

/// What the numbers and addresses in a [`Graph`] stand for. It must cover every number there.
pub struct Description<'a> {
    /// The types, by number. Equal ones are merged.
    pub types: Vec<Type>,
    /// The names of static fields. Equal ones count as one.
    pub fields: Vec<String>,
    /// The generation of the object at an address.
    pub generation: &'a dyn Fn(u64) -> Option<Generation>,
    /// The first step for objects that no root reaches, or `None` if they are garbage.
    pub unreached: Option<Step>,
    /// How many paths to tell apart. Any more lose their middle.
    pub max_paths: usize,
}

/// The count and the size of a set of objects.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    /// The number of objects.
    pub objects: u64,
    /// Their own sizes.
    pub bytes: u64,
}

impl Tally {
    /// Returns the sum of the two.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self { objects: self.objects + other.objects, bytes: self.bytes.saturating_add(other.bytes) }
    }
}

/// The objects of one generation at the end of one path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Row {
    /// The path, whose last step is `type_number`.
    pub path: u32,
    /// Their type.
    pub type_number: u32,
    /// Their generation, if it is known.
    pub generation: Option<Generation>,
    /// The objects.
    pub tally: Tally,
}

/// A heap, summed by path.
#[derive(Debug, Clone, Default)]
pub struct Retention {
    /// The types that steps and rows refer to.
    pub types: Vec<Type>,
    /// The static fields that roots refer to.
    pub fields: Vec<String>,
    /// Path 1 and those after it. Each comes after its parent.
    pub paths: Vec<Path>,
    /// The live objects, each of which is counted in exactly one row.
    pub rows: Vec<Row>,
    /// The objects that nothing holds.
    pub garbage: Tally,
}

impl Retention {
    /// All live objects.
    pub fn total(&self) -> Tally {
        self.rows.iter().map(|row| row.tally).fold(Tally::default(), Tally::plus)
    }
}

/// For each item, the number of the first that equals it.
fn canonical_indices<T: Eq + Hash>(items: &[T]) -> Vec<u32> {
    let mut firsts = FxHashMap::default();
    items.iter().zip(0..).map(|(item, number)| *firsts.entry(item).or_insert(number)).collect()
}

impl Graph {
    /// Finds what holds each object.
    pub fn retention(mut self, description: Description) -> Retention {
        let Description { types, fields, generation, unreached, max_paths } = description;
        let type_numbers = canonical_indices(&types);
        for number in &mut self.types {
            *number = type_numbers[*number as usize];
        }
        let index = Index::new(&self.addresses);
        self.resolve_references(&index);
        let mut search = Search {
            graph: &self,
            index,
            paths: Paths::new(max_paths.max(1), Vec::new()),
            path_of: vec![EMPTY; self.addresses.len()],
            queue: VecDeque::new(),
        };
        let roots = search.ordered_roots(&types, &fields);
        for kind in roots.chunk_by(|one, next| kind_of(one.0) == kind_of(next.0)) {
            search.search_from(kind);
        }

        let Search { mut paths, path_of, .. } = search;
        let mut tallies = FxHashMap::<_, Tally>::default();
        let mut garbage = Tally::default();
        for (object, path) in path_of.into_iter().enumerate() {
            let type_number = self.types[object];
            let tally = Tally { objects: 1, bytes: self.sizes[object] };
            let path = if path == EMPTY { unreached.map(|first| paths.start(first, type_number)) } else { Some(path) };
            let sum = match path {
                Some(path) => tallies.entry((path, type_number, generation(self.addresses[object]))).or_default(),
                None => &mut garbage,
            };
            *sum = sum.plus(tally);
        }
        let row = |((path, type_number, generation), tally)| Row { path, type_number, generation, tally };
        let mut rows: Vec<Row> = tallies.into_iter().map(row).collect();
        rows.sort_unstable_by_key(|row| (row.path, row.generation));
        Retention { types, fields, paths: paths.into_list(), rows, garbage }
    }
}

fn kind_of(root: Root) -> Root {
    if matches!(root, Root::Static(_)) { Root::Static(0) } else { root }
}

/// An object that the one at the end of `path` keeps alive.
struct Edge {
    path: u32,
    object: u32,
    is_dependent: bool,
}

/// A breadth-first search, so that each object is charged to its nearest holder.
struct Search<'a> {
    graph: &'a Graph,
    index: Index,
    paths: Paths,
    path_of: Vec<u32>,
    queue: VecDeque<u32>,
}

impl Search<'_> {
    /// Returns the roots in the order in which they are searched. Ties are broken by name, and never by address or by
    /// the order of the walk, which change between snapshots.
    fn ordered_roots(&self, types: &[Type], fields: &[String]) -> Vec<(Root, u32)> {
        let field_numbers = canonical_indices(fields);
        let resolve = |&(root, target): &(Root, u64)| {
            let root = if let Root::Static(field) = root { Root::Static(field_numbers[field as usize]) } else { root };
            Some((root, self.index.find(target)?))
        };
        let mut roots: Vec<_> = self.graph.roots.iter().filter_map(resolve).collect();
        roots.sort_by_key(|&(root, object)| {
            let field = if let Root::Static(field) = root { fields[field as usize].as_str() } else { "" };
            (kind_of(root), field, types[self.graph.types[object as usize] as usize].name.as_str())
        });
        roots
    }

    fn search_from(&mut self, roots: &[(Root, u32)]) {
        for &(root, object) in roots {
            self.visit(object, |paths, type_number| paths.start(Step::Root(root), type_number));
        }
        let graph = self.graph;
        let mut holders = Vec::new();
        let mut edges = Vec::new();
        // Holders are taken in batches, and each step is done for a whole batch, so that their cache misses overlap.
        while !self.queue.is_empty() {
            let next = self.queue.drain(..self.queue.len().min(HOLDERS_AT_ONCE));
            holders.extend(next.map(|holder| (holder, self.path_of[holder as usize], graph.references_of(holder))));
            for (holder, path, targets) in holders.drain(..) {
                let objects = targets.iter().filter_map(|&target| Some((u32::try_from(target).ok()?, false)));
                for (object, is_dependent) in objects.chain(graph.dependents_of(holder).map(|value| (value, true))) {
                    edges.push(Edge { path, object, is_dependent });
                    if edges.len() >= MAX_EDGES {
                        self.visit_all(&mut edges);
                    }
                }
            }
            self.visit_all(&mut edges);
        }
    }

    fn visit_all(&mut self, edges: &mut Vec<Edge>) {
        // This prefetches what the loop below reads. The loads do not depend on each other, so their cache misses
        // overlap.
        let prefetch = |edge: &Edge| self.path_of[edge.object as usize] ^ self.graph.types[edge.object as usize];
        std::hint::black_box(edges.iter().map(prefetch).fold(0, u32::wrapping_add));
        for Edge { path, object, is_dependent } in edges.drain(..) {
            let follow = if is_dependent { Paths::follow_dependent } else { Paths::follow };
            self.visit(object, |paths, type_number| follow(paths, path, type_number));
        }
    }

    fn visit(&mut self, object: u32, path: impl FnOnce(&mut Paths, u32) -> u32) {
        if self.path_of[object as usize] == EMPTY {
            self.path_of[object as usize] = path(&mut self.paths, self.graph.types[object as usize]);
            self.queue.push_back(object);
        }
    }
}
