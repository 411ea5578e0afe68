//! The types that the runtime has loaded for a module.

use memsampler_process::TargetMemory;

use super::globals::Globals;
use super::method_table::MethodTable;
use super::modules::MODULE_WORDS;
use super::words::Words;
use crate::api::words::{is_address, sparse_words, words_at};

const MAX_TYPES: usize = 1 << 20;
const MAX_BLOCKS: usize = 1 << 14;
/// In .NET 9 and 10, how far the pointer to a module's table of instantiations lies beyond its map of types.
const MAP_TO_INSTANTIATIONS: u64 = 184;
/// The buckets of that table follow their number, a link, and the base of the marks that end each chain.
const FIRST_BUCKET: u64 = 24;

#[derive(Debug, Clone, Copy)]
pub(crate) struct LoadedTypes {
    /// The offset in a module of the map from the rows of its types to their method tables.
    map: u64,
}

impl LoadedTypes {
    /// Finds the core library's map by its entry for `string`.
    pub fn find(memory: &dyn TargetMemory, globals: &Globals) -> Option<Self> {
        let string = MethodTable::read(memory, globals.string_type)?;
        let entry = 8 * u64::from(string.row(globals.version()));
        let has_string = |table| memory.address_at(table, entry) == Some(string.address);
        Some(Self { map: memory.find_field(string.module, MODULE_WORDS, has_string)?.checked_sub(8)? })
    }

    /// The method tables of the types that the module defines.
    pub fn definitions(&self, memory: &dyn TargetMemory, module: u64) -> Vec<u64> {
        let mut types = Vec::new();
        let mut block = module + self.map;
        for _ in 0..MAX_BLOCKS {
            let Some([next, table, count]) = words_at(memory, block) else { break };
            let count = (count as u32 as usize).min(MAX_TYPES - types.len());
            types.extend(sparse_words(memory, table, count as u64));
            block = next;
        }
        types.retain(|&table| is_address(table));
        types
    }

    /// The handles of the arrays and generic instantiations that the module keeps, in .NET 9 and later.
    pub fn instantiations(&self, memory: &dyn TargetMemory, module: u64) -> Option<Vec<u64>> {
        let [owner, _heap, buckets] = words_at(memory, memory.address_at(module, self.map + MAP_TO_INSTANTIATIONS)?)?;
        let count = memory.u64_at(buckets).filter(|&count| owner == module && count <= MAX_TYPES as u64)?;
        let mut types = Vec::new();
        for mut entry in sparse_words(memory, buckets.checked_add(FIRST_BUCKET)?, count) {
            while entry.is_multiple_of(8) && types.len() < MAX_TYPES {
                let Some([handle, next]) = words_at(memory, entry) else { break };
                types.push(handle);
                entry = next;
            }
        }
        Some(types)
    }
}
