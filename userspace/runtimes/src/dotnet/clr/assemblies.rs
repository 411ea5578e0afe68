//! The `AppDomain`'s list of the loaded assemblies.

use memsampler_process::TargetMemory;

use super::words::Words;
use crate::api::words::{is_address, sparse_words};

/// An `AppDomain` is smaller than this many words.
const DOMAIN_WORDS: u64 = 512;
/// An entry has its pointer to the module within this many words.
const ENTRY_WORDS: u64 = 8;
/// The first block of an `ArrayList` lies in the list itself, and has room for this many entries.
const FIRST_BLOCK_SIZE: u32 = 5;
const MAX_ASSEMBLIES: usize = 1 << 20;
/// Each block is twice the size of the one before.
const MAX_BLOCKS: usize = 24;

#[derive(Debug, Clone, Copy)]
pub(crate) struct AssemblyList {
    address: u64,
    /// Whether an entry leads to its module only through the `Assembly` in its first word.
    is_indirect: bool,
    module_offset: u64,
}

impl AssemblyList {
    /// Finds the list that begins with the core library.
    pub fn find(memory: &dyn TargetMemory, app_domain: u64, core_library: u64) -> Option<Self> {
        let words = sparse_words(memory, app_domain, DOMAIN_WORDS);
        words.windows(4).zip((app_domain..).step_by(8)).find_map(|(fields, address)| {
            let &[count, _next_block, block_size, first] = fields else { return None };
            if count as u32 == 0 || block_size as u32 != FIRST_BLOCK_SIZE || !is_address(first) {
                return None;
            }
            let module_in = |owner| memory.find_field(owner, ENTRY_WORDS, |word| word == core_library);
            let direct = module_in(first);
            let module_offset = direct.or_else(|| module_in(memory.address_at(first, 0)?))?;
            Some(Self { address, is_indirect: direct.is_none(), module_offset })
        })
    }

    /// The entry of each assembly that is loaded now.
    pub fn entries(&self, memory: &dyn TargetMemory) -> Option<Vec<u64>> {
        let count = memory.u32_at(self.address)? as usize;
        (count <= MAX_ASSEMBLIES).then_some(())?;
        let mut entries = Vec::new();
        let mut block = self.address + 8;
        for _ in 0..MAX_BLOCKS {
            let size = memory.u32_at(block + 8)? as usize;
            entries.extend(sparse_words(memory, block + 16, size.min(count - entries.len()) as u64));
            if entries.len() == count {
                // An assembly that was unloaded leaves a null behind.
                entries.retain(|&entry| is_address(entry));
                return Some(entries);
            }
            block = memory.address_at(block, 0)?;
        }
        None
    }

    pub fn module(&self, memory: &dyn TargetMemory, entry: u64) -> Option<u64> {
        let owner = if self.is_indirect { memory.address_at(entry, 0)? } else { entry };
        memory.address_at(owner, self.module_offset)
    }
}
