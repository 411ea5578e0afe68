//! Reports the objects in pymalloc's pools and in blocks from malloc.
//!
//! About a third of the blocks are no objects, but hold the contents of one: a dict's table or a list's items. Their
//! owner may come later in the heap. So a first pass reports the objects, and a second one the blocks that are left.

use memsampler_facts::AddrRange;
use memsampler_heapgraph::sink::{HeapSink, TypeId};
use memsampler_process::TargetView;

use super::arenas::Arena;
use super::buffer::{BlockCopy, Buffer};
use super::layout::Layout;
use super::object::Object;
use super::pool::Pool;
use super::roots::NamedRoots;
use super::types::{Kind, Types};
use crate::api::words::{collect_addresses, is_address, merged, ranges_contain, words_of};

const ATTEMPTS: usize = 3;
/// The name of a block that is no object and has no known owner, and that of an object which is kept for reuse.
const UNOWNED: &str = "Python buffer";
const DEAD: &str = "Python free list";

/// The state of one walk, which lasts until the last block from malloc has been seen.
pub(super) struct Walker {
    layout: Layout,
    arenas: Vec<AddrRange>,
    types: Types,
    roots: NamedRoots,
    references: Vec<u64>,
    /// The buffers that lie in pools, until the second pass.
    pooled_buffers: Vec<Buffer>,
    /// The bytes of pools that could not be read.
    pub unread: u64,
}

/// The blocks of a pool that the first pass has left.
struct Leftovers {
    pool: AddrRange,
    block_size: u64,
    offsets: Vec<u16>,
}

impl Walker {
    pub fn new(layout: Layout, arenas: &[Arena]) -> Self {
        Self {
            layout,
            arenas: merged(arenas.iter().map(|arena| arena.range.clone()).collect()),
            types: Types::default(),
            roots: NamedRoots::default(),
            references: Vec::new(),
            pooled_buffers: Vec::new(),
            unread: 0,
        }
    }

    pub fn walk_pools(&mut self, target: &TargetView<'_>, arenas: &[Arena], sink: &mut dyn HeapSink) {
        let mut leftovers = Vec::new();
        let mut copy = Vec::new();
        for arena in arenas {
            copy.resize((arena.pools.end - arena.pools.start) as usize, 0);
            target.memory.read_sparse(arena.pools.start, &mut copy);
            for (address, bytes) in arena.pool_addresses().zip(copy.chunks_exact_mut(arena.pool_size as usize)) {
                leftovers.extend(self.add_objects_of_pool(target, arena, address, bytes, sink));
            }
            if sink.should_stop(copy.len() as u64) {
                break;
            }
        }
        let mut buffers = std::mem::take(&mut self.pooled_buffers);
        buffers.sort_unstable_by_key(|buffer| buffer.address);
        let unowned = [UNOWNED, DEAD].map(|name| sink.type_id(name));
        for left in leftovers {
            copy.resize((left.pool.end - left.pool.start) as usize, 0);
            target.memory.read_sparse(left.pool.start, &mut copy);
            for offset in left.offsets {
                let start = left.pool.start + u64::from(offset);
                let block = BlockCopy { start, bytes: &copy[offset.into()..][..left.block_size as usize] };
                self.add_leftover(target, &block, &buffers, unowned, sink);
            }
        }
    }

    pub fn inspect_block(&mut self, target: &TargetView<'_>, block: AddrRange, bytes: &[u8], sink: &mut dyn HeapSink) {
        if let Some(type_id) = self.read_object(target, block.clone(), bytes, sink) {
            sink.object_in_malloc(block.start, type_id, &self.references);
        }
        // The second pass has reported these already.
        self.pooled_buffers.clear();
    }

    /// `bytes` are a copy of the pool at `address`. It is made again if the process changed the pool meanwhile.
    fn add_objects_of_pool(
        &mut self,
        target: &TargetView<'_>,
        arena: &Arena,
        address: u64,
        bytes: &mut [u8],
        sink: &mut dyn HeapSink,
    ) -> Option<Leftovers> {
        let listing = (0..ATTEMPTS).find_map(|attempt| {
            if attempt > 0 {
                target.memory.read_sparse(address, bytes);
            }
            let pool = Pool::parse(bytes, arena.pool_size, arena.index)?;
            Some((pool.block_size, pool.blocks_in_use(address, bytes)?))
        });
        let Some((block_size, mut offsets)) = listing else {
            self.unread += arena.pool_size;
            return None;
        };
        offsets.retain(|&offset| {
            let start = address + u64::from(offset);
            let type_id = self.read_object(
                target,
                start..start + block_size,
                &bytes[offset.into()..][..block_size as usize],
                sink,
            );
            type_id.inspect(|&type_id| sink.object(start, block_size, type_id, &self.references)).is_none()
        });
        offsets.shrink_to_fit();
        (!offsets.is_empty()).then(|| Leftovers { pool: address..address + arena.pool_size, block_size, offsets })
    }

    /// If the block holds a live object, deals with its buffers and roots, leaves its references in
    /// [`Self::references`], and returns its type.
    fn read_object(
        &mut self,
        target: &TargetView<'_>,
        block: AddrRange,
        bytes: &[u8],
        sink: &mut dyn HeapSink,
    ) -> Option<TypeId> {
        let Self { layout, arenas, types, references, .. } = self;
        // A type is too large for a pool.
        let type_at =
            |address| (!ranges_contain(arenas, address)).then(|| types.get(target.memory, layout, address, sink))?;
        let object = Object::recognize(layout, block, bytes, type_at).filter(Object::is_alive)?;
        for buffer in object.buffers() {
            if ranges_contain(arenas, buffer.address) {
                self.pooled_buffers.push(buffer);
            } else if let Some(range) = buffer.references(target.memory, layout) {
                references.clear();
                collect_addresses(target, range, references);
                sink.object_in_malloc(buffer.address, buffer.type_id, references);
            }
        }
        if object.class.kind == Kind::Module {
            self.roots.add_module(target.memory, layout, object.address(), object.field(0), sink);
        }
        references.clear();
        let rest = object.collect_references(references);
        collect_addresses(target, rest, references);
        Some(object.class.id)
    }

    /// `buffers` are in the order of their addresses.
    fn add_leftover(
        &mut self,
        target: &TargetView<'_>,
        copy: &BlockCopy<'_>,
        buffers: &[Buffer],
        [unowned, dead]: [TypeId; 2],
        sink: &mut dyn HeapSink,
    ) {
        let Self { layout, arenas, types, references, .. } = self;
        let block = copy.range();
        let next = buffers.get(buffers.partition_point(|buffer| buffer.address < block.start));
        let type_at =
            |address| (!ranges_contain(arenas, address)).then(|| types.get(target.memory, layout, address, sink))?;
        let (type_id, fields) = match next.filter(|buffer| buffer.address < block.end) {
            Some(buffer) => (buffer.type_id, buffer.references(copy, layout).unwrap_or_default()),
            None if Object::recognize(layout, block.clone(), copy.bytes, type_at).is_some() => (dead, 0..0),
            None => (unowned, block.clone()),
        };
        references.clear();
        references.extend(words_of(copy.part(fields)).filter(|&word| is_address(word)));
        sink.object(block.start, block.end - block.start, type_id, references);
    }
}
