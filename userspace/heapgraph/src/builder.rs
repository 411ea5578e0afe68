//! Takes objects and blocks in any order, within a limit on memory, and sorts them into [`Nodes`].

use rustc_hash::FxHashMap;

use crate::addresses::{BYTES_PER_CHUNK, Cursor, Granules, Index};
use crate::bits::{AddressFilter, Bits};
use crate::edges::{Edge, EdgeLists, NO_EDGES};
use crate::nodes::Nodes;
use crate::shape::{Kind, Shape, Shapes};

/// A node's shape and its edges' start, and later its path and its place in the search's queue.
const BYTES_PER_NODE: u64 = 16;
const BYTES_PER_EDGE: u64 = 4;
const BYTES_PER_SHAPE: u64 = 80;
/// Keeps the numbers of nodes and of edges within 31 bits.
const MAX_BYTES: u64 = 8 << 30;

/// A block that a runtime has said to be its own.
struct Adoption {
    granule: u32,
    type_number: u32,
    edges: u32,
}

/// A graph in the making. Until it is finished, an edge is the number of the granule that it points to.
pub struct Builder {
    granules: Granules,
    shapes: Shapes,
    starts: Vec<u32>,
    shape_of: Vec<u32>,
    edges: EdgeLists,
    edges_of: Vec<u32>,
    adoptions: Vec<Adoption>,
    dependents: Vec<(u64, u64)>,
    limit: u64,
    reserved: u64,
    is_full: bool,
}

impl Builder {
    /// A graph that stops growing when it and its search would need more than about `bytes`.
    pub fn within(bytes: u64) -> Self {
        Self {
            granules: Granules::default(),
            shapes: Shapes::default(),
            starts: Vec::new(),
            shape_of: Vec::new(),
            edges: EdgeLists::default(),
            edges_of: Vec::new(),
            adoptions: Vec::new(),
            dependents: Vec::new(),
            limit: bytes.min(MAX_BYTES),
            reserved: 0,
            is_full: false,
        }
    }

    /// Adds a node, and says whether it fitted. Of two at one address, the first stays.
    #[inline]
    pub fn add(&mut self, address: u64, shape: Shape, references: &[u64]) -> bool {
        self.is_full |= BYTES_PER_NODE + BYTES_PER_EDGE * references.len() as u64 > self.spare_bytes();
        !self.is_full && self.add_regardless(address, shape, references.iter().copied())
    }

    /// Adds a node for which the caller has reserved memory in another form.
    #[inline]
    pub(crate) fn add_regardless(&mut self, address: u64, shape: Shape, references: impl Iterator<Item = u64>) -> bool {
        let Some(start) = self.granule(address) else { return false };
        self.reserved += BYTES_PER_NODE;
        let edges = self.add_list(references);
        self.starts.push(start);
        self.shape_of.push(self.shapes.number(shape));
        self.edges_of.push(edges);
        true
    }

    /// Makes an object of the block that holds `address`, whether that block is added earlier or later.
    pub fn adopt_block(&mut self, address: u64, type_number: u32, references: &[u64]) {
        if self.reserve(size_of::<Adoption>() as u64)
            && let Some(granule) = self.granule(address)
        {
            let edges = self.add_list(references.iter().copied());
            self.adoptions.push(Adoption { granule, type_number, edges });
        }
    }

    /// Keeps `value` alive for as long as `key` is.
    pub fn add_dependent(&mut self, key: u64, value: u64) {
        if self.reserve(24) {
            self.dependents.push((key, value));
        }
    }

    /// Takes `bytes` from the limit, and says whether they fit. After one refusal everything is refused.
    #[inline]
    pub fn reserve(&mut self, bytes: u64) -> bool {
        self.is_full |= bytes > self.spare_bytes();
        if !self.is_full {
            self.reserved += bytes;
        }
        !self.is_full
    }

    /// Whether anything was left out for lack of memory.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    #[inline]
    fn spare_bytes(&self) -> u64 {
        let tables = self.granules.chunk_count() * BYTES_PER_CHUNK + self.shapes.list.len() as u64 * BYTES_PER_SHAPE;
        self.limit.saturating_sub(self.reserved + tables)
    }

    #[inline]
    fn granule(&mut self, address: u64) -> Option<u32> {
        let granule = self.granules.number(address, self.limit / BYTES_PER_CHUNK);
        self.is_full |= granule.is_none();
        granule
    }

    #[inline]
    fn add_list(&mut self, references: impl Iterator<Item = u64>) -> u32 {
        let start = self.edges.words.len();
        for target in references.filter(|&target| target != 0) {
            // Each reference may bring a chunk of its own, so the limit is checked again.
            if self.reserve(BYTES_PER_EDGE)
                && let Some(granule) = self.granule(target)
            {
                self.edges.words.push(granule);
            }
        }
        self.edges.close(start)
    }

    /// Numbers the nodes by address, and turns each reference into an edge.
    pub fn finish(self) -> Nodes {
        let spare_edges = (self.spare_bytes() / BYTES_PER_EDGE) as usize;
        let index = Index::new(self.granules, &self.starts);
        let mut places = self.starts;
        let mut taken = Bits::default();
        for place in &mut places {
            let node = index.at_or_below_granule(*place).map(|(node, _)| node);
            *place = node.filter(|&node| taken.insert(node)).unwrap_or(u32::MAX);
        }
        let mut nodes = Nodes {
            shape_of: sorted(self.shape_of, &places, index.len),
            edges_of: sorted(self.edges_of, &places, index.len),
            index,
            filter: AddressFilter::default(),
            shapes: self.shapes,
            edges: self.edges,
            dependents: Vec::new(),
            spare_edges,
            is_full: self.is_full,
        };
        drop(places);
        settle_extents(&mut nodes);
        let heirs = heirs_of_moved_blocks(&nodes, &self.adoptions);
        resolve_edges(&mut nodes);
        adopt(&mut nodes, self.adoptions);
        for (heir, edges) in heirs {
            let words = &nodes.edges.words[nodes.edges.range(edges)];
            nodes.add_edges(heir, &Vec::from_iter(words.iter().map(|&word| Edge(word))));
        }
        let pair = |&(key, value): &(u64, u64)| Some((nodes.find(key)?.number, nodes.find(value)?.number));
        let mut dependents: Vec<_> = self.dependents.iter().filter_map(pair).collect();
        dependents.sort_by_key(|&(key, _)| key);
        Nodes { dependents, ..nodes }
    }
}

/// Moves each value to its place. One without a place is dropped.
fn sorted(values: Vec<u32>, places: &[u32], len: u32) -> Vec<u32> {
    let mut column = vec![0; len as usize];
    for (value, &place) in values.into_iter().zip(places) {
        if let Some(slot) = column.get_mut(place as usize) {
            *slot = value;
        }
    }
    column
}

/// Cuts each node short where the next begins, so that no byte counts twice, and fills the filter.
fn settle_extents(nodes: &mut Nodes) {
    let mut cursor = Cursor::default();
    let mut next = nodes.next(&mut cursor);
    while let Some(node) = next {
        next = nodes.next(&mut cursor);
        let size = next.map_or(u64::MAX, |next| next.address - node.address).min(node.shape.size);
        if size != node.shape.size {
            nodes.set_shape(node.number, Shape { size, ..node.shape });
        }
        nodes.filter.add(node.address, size);
    }
}

/// A container that grows may move its table between the reading of its references and the listing of the blocks. This
/// gives each node that pointed to such a table, with the table's edges, so that all the entries keep their holder.
fn heirs_of_moved_blocks(nodes: &Nodes, adoptions: &[Adoption]) -> Vec<(u32, u32)> {
    let moved = adoptions.iter().filter(|one| one.edges != NO_EDGES && node_at(nodes, one.granule).is_none());
    let mut moved: FxHashMap<u32, u32> = moved.map(|adoption| (adoption.granule, adoption.edges)).collect();
    let mut heirs = Vec::new();
    for node in 0..nodes.count() {
        if moved.is_empty() {
            break;
        }
        let granules = &nodes.edges.words[nodes.edges.range(nodes.edges_of[node as usize])];
        heirs.extend(granules.iter().filter_map(|granule| Some((node, moved.remove(granule)?))));
    }
    heirs
}

fn resolve_edges(nodes: &mut Nodes) {
    let mut words = std::mem::take(&mut nodes.edges.words);
    for word in &mut words {
        *word = node_at(nodes, *word).unwrap_or(Edge::DANGLING.0);
    }
    nodes.edges.words = words;
}

#[inline]
fn node_at(nodes: &Nodes, granule: u32) -> Option<u32> {
    let (node, start) = nodes.index.at_or_below_granule(granule)?;
    let offset = nodes.index.granules.address(granule) - start;
    (offset == 0 || offset < nodes.shape(node).size).then_some(node)
}

/// A block keeps the first type that it is given, and gets the references of every adoption.
fn adopt(nodes: &mut Nodes, mut adoptions: Vec<Adoption>) {
    adoptions.retain_mut(|adoption| node_at(nodes, adoption.granule).map(|node| adoption.granule = node).is_some());
    adoptions.sort_by_key(|adoption| adoption.granule);
    for group in adoptions.chunk_by(|one, next| one.granule == next.granule) {
        let Adoption { granule: node, type_number, edges } = group[0];
        let shape = nodes.shape(node);
        if shape.kind != Kind::Block {
            continue;
        }
        nodes.set_shape(node, Shape { type_number, kind: Kind::ObjectInBlock, ..shape });
        nodes.edges_of[node as usize] = edges;
        let lists = group[1..].iter().filter(|adoption| adoption.edges != NO_EDGES);
        let words = lists.flat_map(|adoption| &nodes.edges.words[nodes.edges.range(adoption.edges)]);
        let more: Vec<Edge> = words.map(|&word| Edge(word)).collect();
        nodes.add_edges(node, &more);
    }
}
