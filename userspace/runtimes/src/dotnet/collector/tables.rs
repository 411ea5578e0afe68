//! Locates each heap's tables, starting from `GcDacVars`, which the GC keeps for debuggers.

use memsampler_process::TargetMemory;

use crate::api::words::{is_address, sparse_words, words_at};
use crate::dotnet::clr::words::Words;

/// Generations 0 to 2, the large object heap and the pinned object heap.
pub(crate) const GENERATIONS: usize = 5;
pub(crate) const OLDEST: usize = 2;
pub(crate) const PINNED: usize = 4;

/// The offsets of the pointers in `GcDacVars`, which only ever grows at its end.
mod variable {
    pub const GENERATION_TABLE: u64 = 0x30;
    pub const BACKGROUND_STATE: u64 = 0x48;
    pub const EPHEMERAL_SEGMENT: u64 = 0x50;
    pub const ALLOCATED: u64 = 0x78;
    pub const FINALIZER_QUEUE: u64 = 0x90;
    pub const HEAP_COUNT: u64 = 0xb0;
    pub const HEAPS: u64 = 0xb8;
    pub const INVALID_COUNT: u64 = 0xc0;
    pub const HANDLE_TABLES: u64 = 0xe8;
    pub const HEAP_OFFSETS: u64 = 0xf0;
    pub const GENERATION_OFFSETS: u64 = 0xf8;
}

const MAX_HEAPS: u32 = 1024;
/// No field of a heap or of a generation has a larger offset.
const MAX_OFFSET: u32 = 1 << 16;
/// The allocator of generation 2 begins with the bits of its first bucket, 7, and the number of its buckets, 12.
const OLDEST_ALLOCATOR: u64 = 12 << 32 | 7;
/// How far the two counters of free space lie beyond the start of a generation's allocator.
const ALLOCATOR_TO_FREE_SPACE: u64 = 104;
/// How many words on either side of the generation table are searched for the `dynamic_data`.
const SEARCHED_WORDS: usize = 4096;

/// The addresses of one heap's variables. Server GC has a heap for each processor that it uses.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Heap {
    pub allocated: u64,
    pub ephemeral_segment: u64,
    pub finalizer_queue: u64,
    generation_table: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Tables {
    variables: u64,
    pub is_server: bool,
    generation_size: u64,
    /// The offsets of a generation's fields.
    pub first_segment: u64,
    pub free_space: u64,
    /// Only a GC with segments has this field, since there the young generations share a segment with the oldest.
    pub generation_start: Option<u64>,
    /// The distance from the generation table to the table of `dynamic_data`, and the size of an entry there.
    dynamic_data: (i64, u64),
    pub background_state: u64,
    pub invalid_count: u64,
    pub handle_tables: u64,
}

impl Tables {
    pub fn find(memory: &dyn TargetMemory, variables: u64) -> Option<Self> {
        let is_server = memory.u64_at(variables + variable::GENERATION_TABLE)? == 0;
        let generation_size = memory.u64_at(variables + 8).filter(|&size| size < MAX_OFFSET.into())?;
        let offsets = memory.address_at(variables, variable::GENERATION_OFFSETS)?;
        let generation_table = read_heaps(memory, variables, is_server)?.first()?.generation_table;
        let oldest = sparse_words(memory, generation_table + 2 * generation_size, generation_size / 8);
        let allocator = oldest.iter().position(|&word| word == OLDEST_ALLOCATOR)?;
        Some(Self {
            variables,
            is_server,
            generation_size,
            first_segment: field_offset(memory, offsets, 1)?,
            free_space: 8 * allocator as u64 + ALLOCATOR_TO_FREE_SPACE,
            generation_start: field_offset(memory, offsets, 2),
            dynamic_data: find_dynamic_data(memory, generation_table)?,
            background_state: memory.address_at(variables, variable::BACKGROUND_STATE)?,
            invalid_count: memory.address_at(variables, variable::INVALID_COUNT)?,
            handle_tables: memory.address_at(variables, variable::HANDLE_TABLES)?,
        })
    }

    pub fn has_regions(&self) -> bool {
        self.generation_start.is_none()
    }

    /// The heaps that are in use now. With dynamic adaptation their number changes.
    pub fn heaps(&self, memory: &dyn TargetMemory) -> Option<Vec<Heap>> {
        read_heaps(memory, self.variables, self.is_server)
    }

    pub fn generation(&self, heap: &Heap, number: usize) -> u64 {
        heap.generation_table + number as u64 * self.generation_size
    }

    /// Reads what the GC has learned about a generation.
    pub fn statistics(&self, memory: &dyn TargetMemory, heap: &Heap, number: usize) -> Option<Statistics> {
        let (distance, size) = self.dynamic_data;
        let words = words_at::<19>(memory, heap.generation_table.checked_add_signed(distance)? + number as u64 * size)?;
        Some(Statistics { budget: words[3], collections: words[11], last_duration: words[18] })
    }
}

/// A part of a generation's `dynamic_data`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Statistics {
    /// What may be allocated in the generation before it is collected.
    pub budget: u64,
    /// This changes as a collection begins.
    pub collections: u64,
    /// This changes as a collection ends.
    pub last_duration: u64,
}

impl Statistics {
    /// Whether a collection of the generation began or ended between the two readings.
    pub fn differs(&self, other: &Self) -> bool {
        self.collections != other.collections || self.last_duration != other.last_duration
    }
}

/// Reads an entry of a table of offsets, in which a field that this GC lacks has -1.
fn field_offset(memory: &dyn TargetMemory, table: u64, index: u64) -> Option<u64> {
    memory.u32_at(table + 4 * index).filter(|&offset| offset < MAX_OFFSET).map(u64::from)
}

fn read_heaps(memory: &dyn TargetMemory, variables: u64, is_server: bool) -> Option<Vec<Heap>> {
    let variable = |offset| memory.address_at(variables, offset);
    if !is_server {
        return Some(vec![Heap {
            allocated: variable(variable::ALLOCATED)?,
            ephemeral_segment: variable(variable::EPHEMERAL_SEGMENT)?,
            finalizer_queue: variable(variable::FINALIZER_QUEUE)?,
            generation_table: variable(variable::GENERATION_TABLE)?,
        }]);
    }
    let count = memory.u32_at(variable(variable::HEAP_COUNT)?).filter(|count| (1..=MAX_HEAPS).contains(count))?;
    let heaps = memory.address_at(variable(variable::HEAPS)?, 0)?;
    let offsets = variable(variable::HEAP_OFFSETS)?;
    let [allocated, segment, queue, table] = [0, 1, 2, 18].map(|index| field_offset(memory, offsets, index));
    let locate = |heap: u64| {
        is_address(heap).then_some(())?;
        Some(Heap {
            allocated: heap + allocated?,
            ephemeral_segment: heap + segment?,
            finalizer_queue: heap + queue?,
            generation_table: heap + table?,
        })
    };
    sparse_words(memory, heaps, count.into()).into_iter().map(locate).collect()
}

/// Debuggers are not told where this table is. Each of its five entries ends with a pointer to the generation's
/// `static_data`, and those follow each other in an array. The match that is nearest is this heap's own.
fn find_dynamic_data(memory: &dyn TargetMemory, generation_table: u64) -> Option<(i64, u64)> {
    const ENTRY_WORDS: [usize; 2] = [21, 22];
    const STATIC_DATA_SIZE: u64 = 56;
    let start = generation_table.checked_sub(8 * SEARCHED_WORDS as u64)?;
    let words = sparse_words(memory, start, 2 * SEARCHED_WORDS as u64);
    let is_table = |first: usize, size: usize| {
        let last_word = |number: usize| words.get(first + (number + 1) * size - 1).copied().unwrap_or(0);
        let follows = |number: usize| last_word(number) == last_word(0) + number as u64 * STATIC_DATA_SIZE;
        is_address(last_word(0)) && (1..GENERATIONS).all(follows)
    };
    let candidates = (0..words.len()).flat_map(|first| ENTRY_WORDS.map(|size| (first, size)));
    let tables = candidates.filter(|&(first, size)| is_table(first, size));
    let (first, size) = tables.min_by_key(|(first, _)| first.abs_diff(SEARCHED_WORDS))?;
    Some((8 * (first as i64 - SEARCHED_WORDS as i64), 8 * size as u64))
}
