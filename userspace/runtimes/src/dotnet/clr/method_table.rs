//! The `MethodTable`, which describes a type. Each object begins with a pointer to one.

use memsampler_process::TargetMemory;

use super::words::Words;
use crate::api::words::{is_address, sparse_words, words_at};

/// The GC uses the low bits of an object's first word for marks.
pub(crate) const MARK_BITS: u64 = 7;
pub(crate) const SMALLEST_OBJECT: u64 = 24;

const HAS_COMPONENTS: u32 = 1 << 31;
const HAS_REFERENCES: u32 = 1 << 24;
const HAS_FINALIZER: u32 = 1 << 20;
const CATEGORY: u32 = 0xc_0000;
const ARRAY: u32 = 0x8_0000;
const GENERIC: u32 = 0x30;
/// Before .NET 9, these flags say that the type's static fields are not in its module's own block.
const DYNAMIC_STATICS: u32 = 0x6;
const MAX_RANK: usize = 32;
const MAX_ARGUMENTS: u16 = 64;

#[derive(Debug, Clone, Copy)]
pub(crate) struct MethodTable {
    pub address: u64,
    flags: u32,
    pub base_size: u32,
    more_flags: u32,
    pub module: u64,
    pub auxiliary: u64,
    /// The `EEClass`, or with a low bit set the method table that this one shares it with.
    class_or_canonical: u64,
    /// The dictionaries of a generic type, or the type of an array's elements.
    instantiation: u64,
}

impl MethodTable {
    /// Reads the fields, and does not check that they are those of a type.
    pub fn read(memory: &dyn TargetMemory, address: u64) -> Option<Self> {
        address.is_multiple_of(8).then_some(())?;
        let [sizes, more_flags, _parent, module, auxiliary, class_or_canonical, instantiation] =
            words_at(memory, address)?;
        Some(Self {
            address,
            flags: sizes as u32,
            base_size: (sizes >> 32) as u32,
            more_flags: more_flags as u32,
            module,
            auxiliary,
            class_or_canonical,
            instantiation,
        })
    }

    /// The method table that stands for all instantiations which share this one's code.
    pub fn canonical(&self) -> u64 {
        if self.class_or_canonical & 3 == 0 { self.address } else { self.class_or_canonical & !3 }
    }

    /// Its `EEClass`. That must point back, which shows that this is a type.
    pub fn class(&self, memory: &dyn TargetMemory) -> Option<u64> {
        let canonical = self.canonical();
        let class = memory.address_at(canonical, 40)?;
        (memory.address_at(class, 16)? == canonical && is_address(self.module)).then_some(class)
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

    pub fn has_finalizer(&self) -> bool {
        self.flags & HAS_FINALIZER != 0
    }

    pub fn has_references(&self) -> bool {
        self.flags & HAS_REFERENCES != 0
    }

    /// In a type with components, the low flags are their size.
    fn has_low_flag(&self, flag: u32) -> bool {
        self.flags & HAS_COMPONENTS == 0 && self.flags & flag != 0
    }

    pub fn has_dynamic_statics(&self) -> bool {
        self.has_low_flag(DYNAMIC_STATICS)
    }

    /// The row that defines it in its module's table of types.
    pub fn row(&self, version: u32) -> u32 {
        match self.more_flags >> 16 {
            _ if version >= 9 => self.more_flags >> 8,
            // The row did not fit.
            0xffff => 0,
            row => row,
        }
    }

    /// The type of the elements and the number of dimensions, if it is an array.
    pub fn array(&self) -> Option<(u64, usize)> {
        // An array of several dimensions holds the length and the lower bound of each.
        let rank = (self.base_size as usize).saturating_sub(SMALLEST_OBJECT as usize) / 8;
        (self.flags & CATEGORY == ARRAY).then_some((self.instantiation, rank.clamp(1, MAX_RANK)))
    }

    /// The handles of its generic arguments.
    pub fn arguments(&self, memory: &dyn TargetMemory) -> Option<Vec<u64>> {
        if !self.has_low_flag(GENERIC) {
            return Some(Vec::new());
        }
        // There is a dictionary for each generic ancestor, and the last is the type's own.
        let dictionaries = memory.u16_at(self.instantiation.checked_sub(4)?)?;
        let count = memory.u16_at(self.instantiation - 2).filter(|&count| count <= MAX_ARGUMENTS)?;
        let own = memory.address_at(self.instantiation, 8 * u64::from(dictionaries.checked_sub(1)?))?;
        Some(sparse_words(memory, own, count.into()))
    }
}

/// The size of the object at `address`.
pub(crate) fn size_of_object(memory: &dyn TargetMemory, address: u64) -> Option<u64> {
    let [table, length] = words_at(memory, address)?;
    Some(MethodTable::read(memory, table & !MARK_BITS)?.object_size(length as u32))
}
