//! The range of addresses that the GC's tables cover, and the tables themselves.

use memsampler_process::TargetMemory;

use crate::api::words::words_at;
use crate::dotnet::clr::globals::Globals;
use crate::dotnet::regions::card_table::{CardTable, HEAP_PER_CARD_BYTE};

/// Finds the tables that cover the object at `address`. With regions, what they cover is the heap's one reservation,
/// which also holds the regions that are free or wait to be decommitted.
pub(crate) fn find(memory: &dyn TargetMemory, globals: &Globals, address: u64, page_size: u64) -> Option<CardTable> {
    let values: Vec<u64> = globals.slots.iter().map(|&slot| memory.u64_at(slot).unwrap_or(0)).collect();
    values.windows(3).find_map(|values| {
        let &[cards, lowest, highest] = values else { return None };
        (lowest..highest).contains(&address).then_some(())?;
        // The pointer is biased, so that the write barrier can index it by an address alone.
        let first_card = cards.wrapping_add(lowest / HEAP_PER_CARD_BYTE);
        let start = first_card - first_card % page_size;
        CardTable::from_header(start, &words_at(memory, start)?).filter(|table| table.covered.contains(&address))
    })
}
