//! The `MethodTable`, which describes a type. Each object begins with a pointer to one.

use memsampler_process::TargetMemory;

use super::words::{Words, is_address};

/// The GC uses the low bits of an object's first word for marks.
pub(crate) const MARK_BITS: u64 = 7;
pub(crate) const SMALLEST_OBJECT: u64 = 24;

const HAS_COMPONENTS: u32 = 1 << 31;

#[derive(Debug, Clone, Copy)]
pub(crate) struct MethodTable {
    flags: u32,
    pub base_size: u32,
    pub module: u64,
}

impl MethodTable {
    /// Reads the fields, and does not check that they are those of a type.
    pub fn read(memory: &dyn TargetMemory, address: u64) -> Option<Self> {
        if !is_address(address) || !address.is_multiple_of(8) {
            return None;
        }
        let [sizes, _, _parent, module] = memory.words(address)?;
        Some(Self { flags: sizes as u32, base_size: (sizes >> 32) as u32, module })
    }

    /// The size of each element of an array or a string, or 0.
    pub fn component_size(&self) -> u32 {
        if self.flags & HAS_COMPONENTS == 0 { 0 } else { self.flags & 0xffff }
    }

    /// The size of an object, whose second word begins with `length`.
    pub fn object_size(&self, length: u32) -> u64 {
        let size = u64::from(self.base_size) + u64::from(self.component_size()) * u64::from(length);
        size.next_multiple_of(8).max(SMALLEST_OBJECT)
    }
}

/// The size of the object at `address`.
pub(crate) fn size_of_object(memory: &dyn TargetMemory, address: u64) -> Option<u64> {
    let [table, length] = memory.words(address)?;
    Some(MethodTable::read(memory, table & !MARK_BITS)?.object_size(length as u32))
}
