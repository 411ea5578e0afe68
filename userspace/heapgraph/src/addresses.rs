//! Addresses in 32 bits, and the numbers of the objects that start at them.

use rustc_hash::FxHashMap;

/// Objects start at multiples of this.
pub(crate) const GRANULE: u64 = 8;
/// Address space is numbered in chunks of this size, as they come up.
const CHUNK: u64 = 64 << 10;
const GRANULES_PER_CHUNK: u32 = (CHUNK / GRANULE) as u32;
const CELLS_PER_CHUNK: usize = GRANULES_PER_CHUNK as usize / 64;
/// This many chunks cover just under 32 GiB.
const MAX_CHUNKS: usize = (u32::MAX / GRANULES_PER_CHUNK) as usize;
/// What the index needs for each chunk.
pub(crate) const BYTES_PER_CHUNK: u64 = (CELLS_PER_CHUNK * size_of::<Cell>()) as u64 + 64;

/// Numbers the granules of the chunks that objects lie in or refer to.
#[derive(Default)]
pub(crate) struct Granules {
    numbers: FxHashMap<u64, u32>,
    /// The address of each chunk.
    chunks: Vec<u64>,
}

impl Granules {
    /// The number of the granule that holds `address`, unless the numbers have run out.
    #[inline]
    pub fn number(&mut self, address: u64, max_chunks: u64) -> Option<u32> {
        let chunk = match self.numbers.get(&(address / CHUNK)) {
            Some(&chunk) => chunk,
            None if self.chunk_count() < max_chunks => self.add_chunk(address)?,
            None => return None,
        };
        Some(chunk * GRANULES_PER_CHUNK + (address % CHUNK / GRANULE) as u32)
    }

    fn add_chunk(&mut self, address: u64) -> Option<u32> {
        let chunk = (self.chunks.len() < MAX_CHUNKS).then_some(self.chunks.len() as u32)?;
        self.numbers.insert(address / CHUNK, chunk);
        self.chunks.push(address - address % CHUNK);
        Some(chunk)
    }

    #[inline]
    pub fn known_number(&self, address: u64) -> Option<u32> {
        Some(self.numbers.get(&(address / CHUNK))? * GRANULES_PER_CHUNK + (address % CHUNK / GRANULE) as u32)
    }

    #[inline]
    pub fn address(&self, granule: u32) -> u64 {
        self.chunks[(granule / GRANULES_PER_CHUNK) as usize] + u64::from(granule % GRANULES_PER_CHUNK) * GRANULE
    }

    pub fn chunk_count(&self) -> u64 {
        self.chunks.len() as u64
    }
}

/// 64 granules.
#[derive(Clone, Copy, Default)]
struct Cell {
    /// A bit for each at which an object starts.
    starts: u64,
    /// The number of objects at lower addresses.
    rank: u32,
    /// The granule at which the last of those starts.
    previous: u32,
}

/// Numbers objects in the order of their addresses. It takes a 32nd of the memory that it covers.
pub(crate) struct Index {
    pub granules: Granules,
    cells: Vec<Cell>,
    /// The chunks' numbers in the order of their addresses.
    order: Vec<u32>,
    pub len: u32,
}

/// A place in a pass over all objects.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cursor {
    next_cell: usize,
    /// The starts that are left in the cell before `next_cell`, and its first granule.
    starts: u64,
    granule: u32,
    next_object: u32,
}

impl Index {
    pub fn new(granules: Granules, starts: &[u32]) -> Self {
        let mut cells = vec![Cell::default(); granules.chunks.len() * CELLS_PER_CHUNK];
        for &start in starts {
            cells[start as usize / 64].starts |= 1 << (start % 64);
        }
        let mut order: Vec<u32> = (0..granules.chunks.len() as u32).collect();
        order.sort_unstable_by_key(|&chunk| granules.chunks[chunk as usize]);
        let mut len = 0;
        let mut previous = 0;
        for first in order.iter().map(|&chunk| chunk as usize * CELLS_PER_CHUNK) {
            for (cell, number) in cells[first..first + CELLS_PER_CHUNK].iter_mut().zip(first as u32..) {
                cell.rank = len;
                cell.previous = previous;
                len += cell.starts.count_ones();
                previous = cell.starts.checked_ilog2().map_or(previous, |last| number * 64 + last);
            }
        }
        Self { granules, cells, order, len }
    }

    /// The last object that starts at or below `granule`, and its address.
    #[inline]
    pub fn at_or_below_granule(&self, granule: u32) -> Option<(u32, u64)> {
        let cell = self.cells[granule as usize / 64];
        let starts = cell.starts & u64::MAX >> (63 - granule % 64);
        let object = (cell.rank + starts.count_ones()).checked_sub(1)?;
        let start = starts.checked_ilog2().map_or(cell.previous, |last| granule - granule % 64 + last);
        Some((object, self.granules.address(start)))
    }

    /// The last object that starts at or below `address`, and its address.
    #[inline]
    pub fn at_or_below(&self, address: u64) -> Option<(u32, u64)> {
        let granule = match self.granules.known_number(address) {
            Some(granule) => granule,
            None => {
                let below = self.order.partition_point(|&chunk| self.granules.chunks[chunk as usize] < address);
                self.order[below.checked_sub(1)?] * GRANULES_PER_CHUNK + (GRANULES_PER_CHUNK - 1)
            }
        };
        self.at_or_below_granule(granule)
    }

    /// How many objects start at or below `granule`.
    #[inline]
    pub fn rank(&self, granule: u32) -> u32 {
        let cell = &self.cells[granule as usize / 64];
        cell.rank + (cell.starts << (63 - granule % 64)).count_ones()
    }

    /// The next object and its address.
    #[inline]
    pub fn next(&self, cursor: &mut Cursor) -> Option<(u32, u64)> {
        while cursor.starts == 0 {
            let chunk = *self.order.get(cursor.next_cell / CELLS_PER_CHUNK)? as usize;
            let cell = chunk * CELLS_PER_CHUNK + cursor.next_cell % CELLS_PER_CHUNK;
            cursor.starts = self.cells[cell].starts;
            cursor.granule = cell as u32 * 64;
            cursor.next_cell += 1;
        }
        let address = self.granules.address(cursor.granule + cursor.starts.trailing_zeros());
        cursor.starts &= cursor.starts - 1;
        cursor.next_object += 1;
        Some((cursor.next_object - 1, address))
    }
}
