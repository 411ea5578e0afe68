//! pymalloc's table of arenas, found by its shape. See `arena_object` in CPython's `pycore_obmalloc.h`.

use memsampler_facts::AddrRange;
use memsampler_process::{CachedMemory, TargetMemory, TargetView};

use super::pool::{HEADER_BYTES, POOL_SIZES, Pool};
use crate::api::words::{ResidentPart, is_address, sparse_words, words_at};

const ENTRY_WORDS: usize = 6;
const ENTRY_BYTES: u64 = 8 * ENTRY_WORDS as u64;
/// The table starts with this many entries, and doubles.
const FIRST_LENGTH: u64 = 16;
const MAX_LENGTH: u64 = 1 << 20;
/// An arena that is not aligned to the size of a pool has one less.
const POOLS_PER_ARENA: u64 = 64;
/// The interpreter's variables take a few megabytes.
const MAX_SEARCHED_BYTES: u64 = 16 << 20;
/// Of a heap with more pools, about this many are read.
const MAX_SAMPLED_POOLS: u64 = 8192;

#[derive(Debug, Clone)]
pub(super) struct Arena {
    pub range: AddrRange,
    /// Its position in the table, which each of its pools repeats.
    pub index: u32,
    /// The pools that have ever been used.
    pub pools: AddrRange,
    pub pool_size: u64,
    /// How many of them have a block in use.
    used_pools: u64,
}

/// The variables that point to a table of arenas. The one that pymalloc keeps it in is among them.
pub(super) struct ArenaTables {
    variables: Vec<u64>,
    pool_size: u64,
}

impl ArenaTables {
    /// Searches the variables in `data`.
    pub fn find(target: &TargetView<'_>, data: &[AddrRange]) -> Option<Self> {
        let memory = &ResidentPart(target);
        let cached = CachedMemory::new(memory, 64 << 20);
        // The table comes from malloc.
        let may_be_table =
            |word| is_address(word) && target.mapping_at(word).is_some_and(|mapping| mapping.is_anonymous());
        let mut variables = Vec::new();
        let mut pool_size = None;
        for range in data {
            let words = sparse_words(memory, range.start, (range.end - range.start).min(MAX_SEARCHED_BYTES) / 8);
            for (address, table) in (range.start..).step_by(8).zip(words) {
                if let Some(size) = may_be_table(table).then(|| pool_size_of(&cached, table)).flatten() {
                    variables.push(address);
                    pool_size = Some(size);
                }
            }
        }
        pool_size.map(|pool_size| Self { variables, pool_size })
    }

    /// The arenas in the order of their addresses. There are none for a moment while the table moves.
    pub fn read(&self, memory: &dyn TargetMemory) -> Vec<Arena> {
        let mut tables: Vec<u64> = self.variables.iter().filter_map(|&address| memory.u64_at(address)).collect();
        tables.sort_unstable();
        tables.dedup();
        tables.retain(|&table| pool_size_of(memory, table) == Some(self.pool_size));
        let mut arenas: Vec<Arena> = tables.iter().flat_map(|&table| self.read_table(memory, table)).collect();
        arenas.sort_unstable_by_key(|arena| arena.range.start);
        arenas.dedup_by(|next, last| next.range.start < last.range.end);
        arenas
    }

    fn read_table(&self, memory: &dyn TargetMemory, table: u64) -> Vec<Arena> {
        // The first entry of each new half is used at once, and still shows that after its arena is freed.
        let mut length = FIRST_LENGTH;
        while length < MAX_LENGTH && words_at(memory, table + length * ENTRY_BYTES).is_some_and(was_ever_used) {
            length *= 2;
        }
        let words = sparse_words(memory, table, length * ENTRY_WORDS as u64);
        let entries = words.as_chunks().0.iter().zip(0..);
        entries.filter_map(|(&entry, index)| Arena::parse(entry, index, self.pool_size)).collect()
    }
}

fn was_ever_used([_, next_pool, counts, ..]: [u64; ENTRY_WORDS]) -> bool {
    let total = counts >> 32;
    (POOLS_PER_ARENA - 1..=POOLS_PER_ARENA).contains(&total)
        && counts & u64::from(u32::MAX) <= total
        && is_address(next_pool)
        && next_pool.is_multiple_of(POOL_SIZES[1])
}

/// The size of the pools, if a table starts at `table`. The first arena has the interpreter's own objects, and stays.
fn pool_size_of(memory: &dyn TargetMemory, table: u64) -> Option<u64> {
    let entry = words_at(memory, table)?;
    POOL_SIZES.into_iter().find(|&size| {
        Arena::parse(entry, 0, size).is_some_and(|arena| arena.pool_header(memory, arena.pools.start).is_some())
    })
}

impl Arena {
    fn parse(entry: [u64; ENTRY_WORDS], index: u32, pool_size: u64) -> Option<Self> {
        let [start, next_pool, counts, ..] = entry;
        (is_address(start) && was_ever_used(entry)).then_some(())?;
        let range = start..start + POOLS_PER_ARENA * pool_size;
        let pools = start.next_multiple_of(pool_size)..next_pool;
        let used_pools = (counts >> 32) - (counts & u64::from(u32::MAX));
        let is_sound = (pools.start..=range.end).contains(&next_pool) && next_pool.is_multiple_of(pool_size);
        is_sound.then_some(Self { range, index, pools, pool_size, used_pools })
    }

    pub fn pool_addresses(&self) -> impl Iterator<Item = u64> + use<> {
        self.pools.clone().step_by(self.pool_size as usize)
    }

    fn pool_header(&self, memory: &dyn TargetMemory, address: u64) -> Option<Pool> {
        let mut bytes = [0; HEADER_BYTES];
        memory.read_exact(address, &mut bytes)?;
        Pool::parse(&bytes, self.pool_size, self.index)
    }
}

/// The bytes of the blocks in use, or `None` if too few pools can be read to tell.
///
/// The table has the number of pools in use. How full they are is read from all of them in a small heap. In a large one
/// it is read from a sample that stays the same from one census to the next, so that its error does not look like growth.
pub(super) fn used_bytes(target: &TargetView<'_>, arenas: &[Arena]) -> Option<u64> {
    let memory = &ResidentPart(target);
    let pools: u64 = arenas.iter().map(|arena| (arena.pools.end - arena.pools.start) / arena.pool_size).sum();
    let used_pools: u64 = arenas.iter().map(|arena| arena.used_pools).sum();
    // Empty pools tell nothing, so a heap with many of them needs a denser sample, within four times the cost.
    let one_in = (used_pools.max(pools / 4) / MAX_SAMPLED_POOLS + 1).next_power_of_two();
    let mut filled = 0;
    let mut bytes = 0;
    let mut tried = 0u64;
    let mut unread = 0;
    for arena in arenas {
        for address in arena.pool_addresses().filter(|&address| scrambled(address).is_multiple_of(one_in)) {
            tried += 1;
            let pool = arena.pool_header(memory, address);
            unread += u64::from(pool.is_none());
            let used = pool.map_or(0, |pool| pool.used());
            filled += u64::from(used > 0);
            bytes += used;
        }
    }
    let is_enough = filled > 0 && unread <= tried / 2;
    is_enough.then(|| (u128::from(bytes) * u128::from(used_pools) / u128::from(filled)) as u64)
}

/// A hash, since programs fill pools in regular patterns that every n-th one would misrepresent.
fn scrambled(address: u64) -> u64 {
    let mixed = address.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32
}
