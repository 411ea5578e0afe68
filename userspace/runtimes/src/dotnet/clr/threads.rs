//! The runtime's threads, and the arrays in which each keeps its `[ThreadStatic]` fields.

use memsampler_facts::AddrRange;
use memsampler_process::TargetMemory;

use super::globals::Globals;
use super::words::Words;
use crate::api::words::{is_address, sparse_words, words_at};

const MAX_THREADS: usize = 1 << 16;
/// The `ThreadStore` has its list within this many words.
const STORE_WORDS: u64 = 32;
/// A `Thread` has its link within this many bytes, and its storage within this many words after the link.
const MAX_LINK_OFFSET: u64 = 512;
const THREAD_WORDS: u64 = 192;
const MAX_MODULES: u64 = 1 << 20;
/// From .NET 9 on, the indexes count from the start of the array object. Other values are for collectible types.
const TYPE_INDEXES: std::ops::Range<u64> = 2..1 << 24;

/// Where each thread keeps one field.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ThreadSlot {
    /// The number of the field's type, or before .NET 9 of its module.
    pub index: u64,
    /// The offset in the array that belongs to that number.
    pub offset: u64,
}

/// One thread's static fields.
#[derive(Debug, Clone, Copy)]
pub(crate) enum ThreadStorage {
    /// The address of the `ThreadLocalData` of .NET 9 and later, which points to an array with an array for each type.
    ByType(u64),
    /// The address of the `ThreadLocalBlock` of earlier versions, which leads to a handle for each module.
    ByModule(u64),
}

impl ThreadStorage {
    /// The array of arrays, which no handle holds.
    pub fn root(self, memory: &dyn TargetMemory) -> Option<u64> {
        let Self::ByType(data) = self else { return None };
        memory.address_at(data, 8)
    }

    /// The object to which the thread's copy of a field refers.
    pub fn value(self, memory: &dyn TargetMemory, slot: ThreadSlot) -> Option<u64> {
        let array = match self {
            Self::ByType(_) if !TYPE_INDEXES.contains(&slot.index) => return None,
            Self::ByType(_) => element(memory, self.root(memory)?, 8 * slot.index)?,
            Self::ByModule(block) => memory.address_at(module_handle(memory, block, slot.index)?, 0)?,
        };
        element(memory, array, slot.offset)
    }
}

/// The reference at `offset` in an array object, if the array is that long.
fn element(memory: &dyn TargetMemory, array: u64, offset: u64) -> Option<u64> {
    let length = memory.u32_at(array + 8)?;
    memory.address_at(array, offset).filter(|_| (16..16 + 8 * u64::from(length)).contains(&offset))
}

fn module_handle(memory: &dyn TargetMemory, block: u64, index: u64) -> Option<u64> {
    let [table, size] = words_at(memory, block)?;
    (index < size && size <= MAX_MODULES).then_some(())?;
    memory.address_at(memory.address_at(table, 8 * index)?, 16)
}

/// The storage of each thread that has any. `handles` are the segments of the handle tables.
pub(crate) fn storages(
    memory: &dyn TargetMemory,
    globals: &Globals,
    handles: &[AddrRange],
) -> Option<Vec<ThreadStorage>> {
    let first = globals.slots.iter().find_map(|&slot| first_link(memory, memory.address_at(slot, 0)?))?;
    let links = std::iter::successors(Some(first), |&link| memory.address_at(link, 0)).take(MAX_THREADS);
    let storage = |link: u64| {
        let words = sparse_words(memory, link, THREAD_WORDS);
        if globals.version() >= 9 {
            let is_this_thread = |thread: u64| link.wrapping_sub(thread) < MAX_LINK_OFFSET;
            let is_data = |&data: &u64| is_address(data) && memory.address_at(data, 24).is_some_and(is_this_thread);
            return words.into_iter().find(is_data).map(ThreadStorage::ByType);
        }
        // The core library has the index 0, and keeps the current thread's own object in such a field.
        let is_handle = |address: u64| handles.iter().any(|segment| segment.contains(&address));
        let mut blocks = (link..).step_by(8).zip(words).filter(|&(_, table)| is_address(table));
        let (block, _) = blocks.find(|&(block, _)| module_handle(memory, block, 0).is_some_and(is_handle))?;
        Some(ThreadStorage::ByModule(block))
    };
    Some(links.filter_map(storage).collect())
}

/// The list is an `SList`, whose second word points to its first. The number of threads follows it.
fn first_link(memory: &dyn TargetMemory, store: u64) -> Option<u64> {
    let words = sparse_words(memory, store, STORE_WORDS);
    words.windows(4).zip((store..).step_by(8)).find_map(|(fields, address)| {
        let &[first, head, _tail, count] = fields else { return None };
        (head == address && is_address(first) && (1..=MAX_THREADS).contains(&(count as u32 as usize))).then_some(first)
    })
}
