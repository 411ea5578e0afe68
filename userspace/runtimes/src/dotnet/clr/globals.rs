//! Finds the runtime's globals in `g_dacTable`, whose order is that of `src/coreclr/inc/dacvars.h` and changes with
//! each version.

use memsampler_process::TargetMemory;

use super::binary::Binary;
use super::method_table::MethodTable;
use super::words::Words;
use crate::api::words::{is_address, words_at};

/// All globals that are needed come before this slot.
const SLOTS: usize = 96;
const GENERATIONS: u64 = 5;
const MAX_GENERATION_SIZE: u64 = 1024;
/// .NET 6 gives offsets from the start of the file's first mapping, which is at most this far below the code.
const MAX_HEADER_DISTANCE: u64 = 16 << 20;
const ELF_MAGIC: u32 = u32::from_le_bytes(*b"\x7fELF");

#[derive(Debug, Clone)]
pub(crate) struct Globals {
    pub binary: Binary,
    /// The address of each variable.
    pub slots: Vec<u64>,
    /// The GC's own table of its variables, `GcDacVars`.
    pub gc_variables: u64,
    pub app_domain: u64,
    /// The type of `string`.
    pub string_type: u64,
    /// The type with which the GC fills the gaps between objects.
    pub free_type: u64,
}

impl Globals {
    /// Gives `None` until the runtime has started.
    pub fn find(memory: &dyn TargetMemory, binary: &Binary) -> Option<Self> {
        let slots = read_slots(memory, binary)?;
        let values: Vec<u64> = slots.iter().map(|&slot| memory.address_at(slot, 0).unwrap_or(0)).collect();
        let gc_slot = values.iter().position(|&value| is_gc_table(memory, value))?;
        let find_type = |component_size, base_size| {
            let has_sizes =
                |table: MethodTable| table.component_size() == component_size && table.base_size == base_size;
            values[gc_slot..].iter().copied().find(|&value| MethodTable::read(memory, value).is_some_and(has_sizes))
        };
        Some(Self {
            binary: binary.clone(),
            gc_variables: values[gc_slot],
            app_domain: values.get(gc_slot + 1).copied().filter(|&value| value != 0)?,
            string_type: find_type(2, 22)?,
            free_type: find_type(1, 24)?,
            slots,
        })
    }

    pub fn version(&self) -> u32 {
        self.binary.version
    }
}

fn read_slots(memory: &dyn TargetMemory, binary: &Binary) -> Option<Vec<u64>> {
    let table = words_at::<SLOTS>(memory, binary.globals_table)?;
    if binary.version > 6 {
        return Some(table.map(|slot| if is_address(slot) { slot } else { 0 }).to_vec());
    }
    let lowest = binary.code.start.saturating_sub(MAX_HEADER_DISTANCE);
    let mut pages = (lowest / 4096..=binary.code.start / 4096).rev().map(|number| number * 4096);
    let base = pages.find(|&page| memory.u32_at(page) == Some(ELF_MAGIC))?;
    let offsets = table.iter().flat_map(|pair| [pair & 0xffff_ffff, pair >> 32]);
    Some(offsets.take(SLOTS).map(|offset| base + offset).collect())
}

fn is_gc_table(memory: &dyn TargetMemory, address: u64) -> bool {
    let Some([_version, generation_size, generations]) = words_at(memory, address) else { return false };
    generations == GENERATIONS && (64..MAX_GENERATION_SIZE).contains(&generation_size)
}
