//! Reads every block and object once, in order, to name the blocks and to find the pointers that no runtime reports.

use memsampler_facts::AddrRange;
use memsampler_heapgraph::{AddressFilter, Cursor, Edge, Kind, Node, Nodes, Shape};
use memsampler_process::TargetView;
use rustc_hash::FxHashMap;

use crate::classes::class_of;
use crate::modules::Modules;
use crate::names::{Source, Types};
use crate::ownership::Author;
use crate::request::Pace;
use crate::texture::{SAMPLE, Texture, size_class};
use crate::window::{Window, untagged, words};

/// A block is named by a pointer to code or static data only within this many words.
const NAMING_WORDS: usize = 8;
/// A pointer this far into a block has passed only a header, such as a string's length or a wrapper's size.
const MAX_HEADER: u64 = 64;
/// The pointers in this many bytes are looked up together.
const PREFETCHED_BYTES: u64 = 16 << 10;
const MAX_VTABLES: usize = 1 << 18;

/// Whether a pointer to `address` looks like one that owns `block`, as it does at the start, after a header, or where
/// the start was rounded up to an alignment.
#[inline]
pub(crate) fn is_owning(address: u64, block: &Node) -> bool {
    let offset = address - block.address;
    // In glibc the last word of a block is also the start of the next chunk, at which stale links point.
    let is_last_word = offset > 0 && offset + 8 >= block.shape.size;
    !is_last_word && (offset <= MAX_HEADER || (address.is_multiple_of(4096) && offset <= 4096 + MAX_HEADER))
}

/// What a nameless block's type is made from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Description {
    Embedded(u32),
    Library(usize),
    Plain(Texture, u64),
}

/// Gives blocks their types.
pub(crate) struct Namer<'a> {
    target: &'a TargetView<'a>,
    modules: &'a Modules<'a>,
    in_modules: AddressFilter,
    types: &'a mut Types,
    classes: FxHashMap<u64, Option<u32>>,
    descriptions: FxHashMap<Description, u32>,
}

impl<'a> Namer<'a> {
    pub fn new(target: &'a TargetView<'a>, modules: &'a Modules<'a>, types: &'a mut Types) -> Self {
        let mut in_modules = AddressFilter::default();
        modules
            .0
            .iter()
            .for_each(|module| in_modules.add(module.extent.start, module.extent.end - module.extent.start));
        Self { target, modules, in_modules, types, classes: FxHashMap::default(), descriptions: FxHashMap::default() }
    }

    /// The type of `block`, which begins with `bytes`.
    pub fn type_of(&mut self, block: AddrRange, bytes: &[u8]) -> u32 {
        let mut library = None;
        for (address, word) in words(block.start, bytes).take(NAMING_WORDS) {
            let Some(index) = self.in_modules.passes(word).then(|| self.modules.index_at(word)).flatten() else {
                continue;
            };
            match self.class(word) {
                Some(class) if address == block.start => return class,
                Some(class) => return self.described(Description::Embedded(class)),
                None => {}
            }
            let module = &self.modules.0[index];
            library = library.or((!module.is_program && module.author != Author::Support).then_some(index));
        }
        let plain = || Description::Plain(self.texture(bytes), size_class(block.end - block.start));
        let description = library.map_or_else(plain, Description::Library);
        self.described(description)
    }

    fn texture(&self, bytes: &[u8]) -> Texture {
        let Some(first) = bytes.chunks(8).position(|word| word.iter().any(|&byte| byte != 0)) else {
            return Texture::Zeros;
        };
        let sample = &bytes[8 * first..bytes.len().min(8 * first + SAMPLE)];
        let lowest = self.target.mappings.first().map_or(0, |mapping| mapping.start);
        let is_pointer = |word: u64| word >= lowest && word == untagged(word) && self.target.mapping_at(word).is_some();
        Texture::of(sample, words(0, sample).filter(|&(_, word)| is_pointer(word)).count())
    }

    fn class(&mut self, vtable: u64) -> Option<u32> {
        if let Some(&known) = self.classes.get(&vtable) {
            return known;
        }
        (self.classes.len() < MAX_VTABLES).then_some(())?;
        let class = class_of(self.target, self.modules, vtable).map(|name| self.types.number(Source::Class, &name));
        self.classes.insert(vtable, class);
        class
    }

    fn described(&mut self, description: Description) -> u32 {
        *self.descriptions.entry(description).or_insert_with(|| {
            let name = match description {
                Description::Embedded(class) => {
                    let name = format!("{} (embedded)", self.types.names[class as usize]);
                    return self.types.number(Source::Class, &name);
                }
                Description::Library(index) => format!("blocks of {}", self.modules.0[index].mapping.file_name()),
                Description::Plain(texture, size) => texture.describe(size),
            };
            self.types.number(Source::Description, &name)
        })
    }
}

/// With `knows_garbage`, the runtimes have given every reference to an object, so any other pointer to one is stale.
pub(crate) fn scan(nodes: &mut Nodes, namer: &mut Namer<'_>, knows_garbage: bool, pace: &mut Pace<'_>) {
    let mut window = Window::new(namer.target);
    let mut cursor = Cursor::default();
    let mut edges = Vec::new();
    let mut prefetched_until = 0;
    let mut in_blocks = AddressFilter::default();
    for block in nodes.iter().filter(|node| node.shape.kind == Kind::Block) {
        in_blocks.add(block.address, block.shape.size);
    }
    while !pace.is_stopped
        && let Some(node) = nodes.next(&mut cursor)
    {
        if node.shape.kind == Kind::Block {
            let type_number = namer.type_of(node.range(), window.get(node.range()));
            nodes.set_shape(node.number, Shape { type_number, ..node.shape });
            if node.address >= prefetched_until {
                let ahead = window.peek(node.address, PREFETCHED_BYTES);
                nodes.prefetch(words(node.address, ahead).map(|(_, word)| word));
                prefetched_until = node.address + ahead.len() as u64;
            }
        }
        edges.clear();
        window.for_each_piece(node.range(), |address, bytes| {
            // An object's references to other objects are known, and so are not worth a search.
            let may_be_new = |&(_, word): &(u64, u64)| node.shape.kind == Kind::Block || in_blocks.passes(word);
            for (_, word) in words(address, bytes).filter(may_be_new) {
                if let Some(edge) = edge_for(nodes, &node, word, knows_garbage)
                    && edges.last() != Some(&edge)
                {
                    edges.push(edge);
                }
            }
            !pace.advance(bytes.len() as u64) && edges.len() <= nodes.spare_edges()
        });
        nodes.add_edges(node.number, &edges);
    }
}

/// Names the blocks that a scan which was cut short did not reach. It reads a sample, and takes each other block to be
/// like the last of its size that was read.
pub(crate) fn name_unread_blocks(nodes: &mut Nodes, namer: &mut Namer<'_>) {
    const SAMPLES: u64 = 2000;
    const MAX_SIZES: usize = 10_000;
    let is_unread = |node: &Node| node.shape.type_number == Types::UNREAD;
    let interval = nodes.iter().filter(is_unread).map(|node| node.shape.size).sum::<u64>() / SAMPLES;
    let mut window = Window::new(namer.target);
    let mut cursor = Cursor::default();
    // For each size, the last type and the bytes for which it still stands.
    let mut by_size: FxHashMap<u64, (u32, u64)> = FxHashMap::default();
    while by_size.len() < MAX_SIZES
        && let Some(node) = nodes.next(&mut cursor)
    {
        if !is_unread(&node) {
            continue;
        }
        let (type_number, bytes_left) = by_size.entry(node.shape.size).or_default();
        if *bytes_left == 0 {
            *type_number = namer.type_of(node.range(), window.get(node.range()));
            *bytes_left = interval;
        }
        *bytes_left = bytes_left.saturating_sub(node.shape.size);
        nodes.set_shape(node.number, Shape { type_number: *type_number, ..node.shape });
    }
}

#[inline]
fn edge_for(nodes: &Nodes, holder: &Node, word: u64, knows_garbage: bool) -> Option<Edge> {
    let address = if holder.shape.kind == Kind::Block { untagged(word) } else { word };
    let found = nodes.find(address).filter(|found| found.number != holder.number)?;
    let is_weak = match (holder.shape.kind, found.shape.kind) {
        (Kind::Block | Kind::Object, Kind::Block) => address != word || !is_owning(address, &found),
        (Kind::ObjectInBlock, Kind::Block) => true,
        (Kind::Block, Kind::ObjectInBlock) => true,
        (Kind::Block, Kind::Object) if !knows_garbage => true,
        _ => return None,
    };
    Some(Edge::new(found.number, is_weak))
}
