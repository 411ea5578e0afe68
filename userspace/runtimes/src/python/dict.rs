//! The table in which a dict keeps its keys and values. See CPython's `pycore_dict.h`.

use memsampler_facts::AddrRange;
use memsampler_process::TargetMemory;

use super::layout::Layout;
use crate::api::words::{sparse_words, words_at};

/// In a dict's body: its table, and its own values if it shares the table with other instances of a class.
pub(super) const TABLE_OFFSET: u64 = 16;
pub(super) const VALUES_OFFSET: u64 = 24;
const MAX_SLOTS: u64 = 1 << 32;
/// A module or a class with more variables than this has them made from data.
const MAX_VARIABLES: u64 = 20_000;

/// The entries of a table, each of which ends with its key and its value.
pub(super) struct Entries {
    start: u64,
    count: u64,
    /// 3 if the entries also have their key's hash, or else 2.
    words_each: u64,
}

impl Entries {
    /// `table` is the address of the header, which the index of `slots` slots and then the entries follow.
    pub fn read(memory: &dyn TargetMemory, layout: &Layout, table: u64) -> Option<Self> {
        let words = words_at::<5>(memory, table)?;
        let (slots, header, count, has_hashes) = if layout.image.minor >= 11 {
            let [log2_slots, _, kind, ..] = words[1].to_le_bytes();
            (1u64.checked_shl(log2_slots.into())?, 32, words[3], kind == 0)
        } else {
            (words[1], 40, words[4], true)
        };
        (slots.is_power_of_two() && slots <= MAX_SLOTS && count <= slots).then_some(())?;
        let slot_bytes = match slots {
            ..=0xff => 1,
            0x100..=0xffff => 2,
            0x1_0000..=0xffff_ffff => 4,
            _ => 8,
        };
        Some(Self { start: table + header + slots * slot_bytes, count, words_each: 2 + u64::from(has_hashes) })
    }

    pub fn range(&self) -> AddrRange {
        self.start..self.start + 8 * self.words_each * self.count
    }
}

/// The keys and values of the dict of a module or of a class.
pub(super) fn items(memory: &dyn TargetMemory, layout: &Layout, dict: u64) -> Vec<(u64, u64)> {
    let is_dict = layout.type_of(memory, dict) == Some(layout.image.dict_type);
    let table = layout.field(memory, dict, TABLE_OFFSET).filter(|_| is_dict);
    let Some(entries) = table.and_then(|table| Entries::read(memory, layout, table)) else { return Vec::new() };
    let words = sparse_words(memory, entries.start, entries.count.min(MAX_VARIABLES) * entries.words_each);
    let pairs = words.chunks_exact(entries.words_each as usize).filter_map(|entry| entry.last_chunk());
    pairs.filter(|&&[_, value]| value != 0).map(|&[key, value]| (key, value)).collect()
}

/// The module's name that is among `items` under `key`.
pub(super) fn module_named_by(
    memory: &dyn TargetMemory,
    layout: &Layout,
    items: &[(u64, u64)],
    key: &str,
) -> Option<String> {
    let &(_, value) =
        items.iter().find(|&&(name, _)| layout.identifier(memory, name).is_some_and(|name| name == key))?;
    layout.module_name(memory, value)
}
