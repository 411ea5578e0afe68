//! The global handles, by which Node and its addons refer to objects.

use memsampler_process::TargetMemory;

use super::isolate::Isolate;
use crate::v8::words::{WORD, read_words, strong, word_at};

/// The isolate points to its handles within this many words after the start of its `Heap`.
const SEARCHED_WORDS: usize = 1024;
const HANDLE_WORDS: usize = 4;
const BLOCK_HANDLES: usize = 256;
/// 16 million handles.
const MAX_BLOCKS: u64 = 1 << 16;
/// A handle's state is in the fourth byte of its second word.
const STATE_SHIFT: u32 = 24;
const STATE_MASK: u64 = 3;
const STRONG: u64 = 1;

/// The table of an isolate's global handles.
#[derive(Debug, Clone, Copy)]
pub(super) struct Handles {
    /// V8's `GlobalHandles`, which the table and each of its blocks point back to.
    owner: u64,
    table: u64,
}

impl Handles {
    pub fn find(memory: &dyn TargetMemory, isolate: &Isolate) -> Option<Self> {
        let words = read_words(memory, isolate.heap, SEARCHED_WORDS)?;
        let pointers = words.into_iter().filter(|&word| word > u64::from(u16::MAX) && word.is_multiple_of(WORD));
        pointers.filter(|&word| word >> 56 == 0).find_map(|owner| {
            let fields = read_words(memory, owner, 3).filter(|fields| fields[0] == isolate.address)?;
            fields[1..].iter().map(|&table| Self { owner, table }).find(|handles| handles.is_sound(memory))
        })
    }

    fn is_sound(&self, memory: &dyn TargetMemory) -> bool {
        let owner_of_block = |block| word_at(memory, block, BLOCK_HANDLES * HANDLE_WORDS + 1);
        word_at(memory, self.table, 0) == Some(self.owner)
            && word_at(memory, self.table, 1).and_then(owner_of_block) == Some(self.owner)
    }

    /// The number of handles in use, strong and weak.
    pub fn count(&self, memory: &dyn TargetMemory) -> Option<u64> {
        let &[owner, _, _, _, blocks, count] = &read_words(memory, self.table, 6)?[..] else { return None };
        (owner == self.owner && blocks <= MAX_BLOCKS && count <= blocks * BLOCK_HANDLES as u64).then_some(count)
    }

    /// The objects that the strong handles keep alive.
    pub fn strong_targets(&self, memory: &dyn TargetMemory) -> Option<Vec<u64>> {
        let mut targets = Vec::new();
        let mut block = word_at(memory, self.table, 1)?;
        for _ in 0..MAX_BLOCKS {
            let words = read_words(memory, block, BLOCK_HANDLES * HANDLE_WORDS + 2)?;
            let (handles, &[next, owner]) = words.split_last_chunk()?;
            (owner == self.owner).then_some(())?;
            let is_strong = |handle: &&[u64]| (handle[1] >> STATE_SHIFT) & STATE_MASK == STRONG;
            targets.extend(handles.chunks_exact(HANDLE_WORDS).filter(is_strong).filter_map(|handle| strong(handle[0])));
            if next == 0 {
                return Some(targets);
            }
            block = next;
        }
        None
    }
}
