//! Charges each object to the shortest path from the first kind of root that reaches it.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::graph::Graph;
use crate::nodes::Nodes;
use crate::paths::{EMPTY, Path, Root, Step};
use crate::search::{Search, TypeRole};
use crate::shape::Shape;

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
    pub fn retention(self, description: Description) -> Retention {
        let Description { types, fields, generation, unreached, max_paths } = description;
        let (mut nodes, roots) = self.finish();
        let type_numbers = canonical_indices(&types);
        for node in 0..nodes.count() {
            let shape = nodes.shape(node);
            nodes.set_shape(node, Shape { type_number: type_numbers[shape.type_number as usize], ..shape });
        }
        let roles = vec![TypeRole::default(); types.len()];
        let mut search = Search::new(&nodes, &roles, None, max_paths);
        let roots = ordered_roots(&nodes, &roots, &types, &fields);
        for kind in roots.chunk_by(|one, next| kind_of(one.0) == kind_of(next.0)) {
            kind.iter().for_each(|&(root, node)| search.add_root(Step::Root(root), node));
            search.spread();
        }
        if let Some(first) = unreached {
            (0..nodes.count()).for_each(|node| _ = search.claim(first, node));
        }

        let (paths, path_of) = search.finish();
        let mut tallies = FxHashMap::<_, Tally>::default();
        let mut garbage = Tally::default();
        for (node, path) in nodes.iter().zip(path_of) {
            let sum = match path {
                EMPTY => &mut garbage,
                _ => tallies.entry((path, node.shape.type_number, generation(node.address))).or_default(),
            };
            *sum = sum.plus(Tally { objects: 1, bytes: node.shape.size });
        }
        let row = |((path, type_number, generation), tally)| Row { path, type_number, generation, tally };
        let mut rows: Vec<Row> = tallies.into_iter().map(row).collect();
        rows.sort_unstable_by_key(|row| (row.path, row.generation));
        Retention { types, fields, paths, rows, garbage }
    }
}

fn kind_of(root: Root) -> Root {
    if matches!(root, Root::Static(_)) { Root::Static(0) } else { root }
}

/// Returns the roots in the order in which they are searched. Ties are broken by name, and never by address or by the
/// order of the walk, which change between snapshots.
fn ordered_roots(nodes: &Nodes, roots: &[(Root, u64)], types: &[Type], fields: &[String]) -> Vec<(Root, u32)> {
    let field_numbers = canonical_indices(fields);
    let resolve = |&(root, target): &(Root, u64)| {
        let root = if let Root::Static(field) = root { Root::Static(field_numbers[field as usize]) } else { root };
        Some((root, nodes.find(target)?.number))
    };
    let mut roots: Vec<_> = roots.iter().filter_map(resolve).collect();
    roots.sort_by_key(|&(root, node)| {
        let field = if let Root::Static(field) = root { fields[field as usize].as_str() } else { "" };
        (kind_of(root), field, types[nodes.shape(node).type_number as usize].name.as_str())
    });
    roots
}
