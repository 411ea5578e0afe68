//! The runtime's threads: their stacks, and the arrays in which each keeps its `[ThreadStatic]` fields.

use memsampler_facts::AddrRange;
use memsampler_process::{TargetMemory, TargetView};

use super::globals::Globals;
use super::words::Words;
use crate::api::words::{is_address, sparse_words, words_at};

const MAX_THREADS: usize = 1 << 16;
/// The `ThreadStore` has its list within this many words.
const STORE_WORDS: u64 = 32;
/// A `Thread` has its link within this many bytes, and its storage within this many words after the link.
const BYTES_BEFORE_LINK: u64 = 256;
const THREAD_WORDS: u64 = 192;
/// The bounds of its stack lie within this many words after the link.
const BOUNDS_WORDS: u64 = 16;
/// The runtime keeps at most this much of a stack in reserve.
const MAX_RESERVE: u64 = 1 << 20;
/// What a thread has in place of a transition frame while all its frames are managed.
const NO_FRAME: u64 = u64::MAX;
/// The method that left managed code may have this much of its frame below the transition frame.
const TRANSITION_BYTES: u64 = 1024;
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

/// A thread of the runtime, by the address of its link in their list.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Thread(u64);

impl Thread {
    pub fn all(memory: &dyn TargetMemory, globals: &Globals) -> Option<Vec<Self>> {
        let first = globals.slots.iter().find_map(|&slot| first_link(memory, memory.address_at(slot, 0)?))?;
        Some(
            std::iter::successors(Some(first), |&link| memory.address_at(link, 0))
                .take(MAX_THREADS)
                .map(Self)
                .collect(),
        )
    }

    /// Its static fields, if it has any. `handles` are the segments of the handle tables.
    pub fn storage(self, memory: &dyn TargetMemory, version: u32, handles: &[AddrRange]) -> Option<ThreadStorage> {
        if version >= 9 {
            let is_this_thread = |thread: u64| self.0.wrapping_sub(thread) <= BYTES_BEFORE_LINK;
            let is_data = |&data: &u64| memory.address_at(data, 24).is_some_and(is_this_thread);
            return sparse_words(memory, self.0, THREAD_WORDS).into_iter().find(is_data).map(ThreadStorage::ByType);
        }
        // The core library has the index 0, and keeps the current thread's own object in such a field.
        let is_handle = |address: u64| handles.iter().any(|segment| segment.contains(&address));
        let is_block = |&block: &u64| module_handle(memory, block, 0).is_some_and(is_handle);
        (self.0..self.0 + 8 * THREAD_WORDS).step_by(8).find(is_block).map(ThreadStorage::ByModule)
    }

    /// The part of its stack that can hold managed frames. A thread that has not started or has ended has none.
    pub fn stack(self, target: &TargetView<'_>) -> Option<AddrRange> {
        let words = sparse_words(target.memory, self.0 - BYTES_BEFORE_LINK, BYTES_BEFORE_LINK / 8 + BOUNDS_WORDS);
        let (before, after) = words.split_at(BYTES_BEFORE_LINK as usize / 8);
        let whole = after.windows(3).find_map(|bounds| stack_within(target, bounds))?;
        // The pointer to its latest transition frame follows the flag that it is running managed code. If it is not,
        // then all below that frame is native, or left over from earlier calls.
        let lowest_in_use = |pair: &[u64]| match (pair[0] >> 32, pair[1]) {
            (0, frame) if whole.contains(&frame) => Some(frame.saturating_sub(TRANSITION_BYTES)),
            (_, frame) if whole.contains(&frame) => Some(0),
            (1, NO_FRAME) => Some(0),
            _ => None,
        };
        let lowest = before.windows(2).filter_map(lowest_in_use).min();
        Some(lowest.unwrap_or(0).max(whole.start) & !7..whole.end)
    }
}

/// The mapped part of the stack that `bounds` describe, if they are its top, its limit, and the address near that limit
/// at which the runtime takes it to be running out. The words before those have padding, in which half of a stale pointer
/// can look like a limit.
fn stack_within(target: &TargetView<'_>, bounds: &[u64]) -> Option<AddrRange> {
    let &[top, limit, running_out] = bounds else { return None };
    let mapping = target.mapping_at(top.checked_sub(1)?).filter(|mapping| mapping.writable)?;
    let is_stack = is_address(limit)
        && limit.is_multiple_of(4096)
        && (limit + 1..=top).contains(&running_out)
        && running_out - limit <= MAX_RESERVE;
    is_stack.then(|| limit.max(mapping.start)..top)
}

/// The list is an `SList`, whose second word points to its first. The number of threads follows it.
fn first_link(memory: &dyn TargetMemory, store: u64) -> Option<u64> {
    let words = sparse_words(memory, store, STORE_WORDS);
    words.windows(4).zip((store..).step_by(8)).find_map(|(fields, address)| {
        let &[first, head, _tail, count] = fields else { return None };
        (head == address && is_address(first) && (1..=MAX_THREADS).contains(&(count as u32 as usize))).then_some(first)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::made_up::MadeUpTarget;

    const HEAP: AddrRange = 0x5600_2000_0000..0x5600_2010_0000;
    const STACK: AddrRange = 0x7ffc_0010_0000..0x7ffc_0012_0000;
    const LINK: u64 = HEAP.start + 0x1000;

    /// A thread that begins with `state`, and has `padding` between its link and its bounds.
    fn stack_of(state: &[u64], padding: u64, limit: u64) -> Option<AddrRange> {
        let mut target = MadeUpTarget::new(&[HEAP, STACK]);
        target.put(LINK - BYTES_BEFORE_LINK, state);
        target.put(LINK, &[HEAP.start + 0x8000, padding, STACK.end, limit, limit + (128 << 10)]);
        Thread(LINK).stack(&target.view())
    }

    #[test]
    fn half_a_stale_pointer_is_not_taken_for_the_limit_of_a_stack() {
        assert_eq!(stack_of(&[], HEAP.start >> 32 << 32, STACK.end - (8 << 20)), Some(STACK));
    }

    #[test]
    fn a_stack_without_a_limit_on_its_size_is_found() {
        assert_eq!(stack_of(&[], 0, HEAP.end), Some(STACK));
    }

    #[test]
    fn only_a_thread_in_native_code_has_its_stack_cut_at_a_transition_frame() {
        let limit = STACK.end - (8 << 20);
        let frame = STACK.start + 0x10000;
        assert_eq!(stack_of(&[0, frame], 0, limit), Some(frame - TRANSITION_BYTES..STACK.end));
        assert_eq!(stack_of(&[1 << 32, frame], 0, limit), Some(STACK));
        assert_eq!(stack_of(&[0, frame, 1 << 32, NO_FRAME], 0, limit), Some(STACK));
    }
}
