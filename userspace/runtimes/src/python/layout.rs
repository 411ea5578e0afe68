//! How objects are laid out in one build of CPython.
//!
//! The fields that are read have kept their places after the object's header since 3.7. A free-threaded build has a
//! longer header. So every offset in this folder counts from the end of the header, which is the object's "body".

use memsampler_process::TargetMemory;

use super::image::Image;
use crate::api::words::is_address;

pub(super) const HEADER_BYTES: u64 = 16;
pub(super) const FREE_THREADED_HEADER_BYTES: u64 = 32;
const MAX_NAME_BYTES: u64 = 200;

pub(super) struct Layout {
    pub image: Image,
    /// The bytes of an object's header, which ends with its type.
    pub header: u64,
}

impl Layout {
    /// The type of all types is its own, which shows where an object has its type.
    pub fn find(memory: &dyn TargetMemory, image: &Image) -> Option<Self> {
        let has_type_at_end = |&header: &u64| memory.pointer_at(image.type_type, header - 8) == Some(image.type_type);
        let header = [HEADER_BYTES, FREE_THREADED_HEADER_BYTES].into_iter().find(has_type_at_end)?;
        Some(Self { image: image.clone(), header })
    }

    pub fn is_free_threaded(&self) -> bool {
        self.header == FREE_THREADED_HEADER_BYTES
    }

    /// Whether `address` is among the interpreter's own variables, and so in no heap.
    pub fn is_static(&self, address: u64) -> bool {
        self.image.data.iter().any(|range| range.contains(&address))
    }

    pub fn type_of(&self, memory: &dyn TargetMemory, object: u64) -> Option<u64> {
        is_address(object).then(|| memory.u64_at(object + self.header - 8))?
    }

    /// The word at `offset` in the body of `object`.
    pub fn field(&self, memory: &dyn TargetMemory, object: u64, offset: u64) -> Option<u64> {
        is_address(object).then(|| memory.u64_at(object + self.header + offset))?
    }

    /// The text of `object`, if it is a string that could name a variable.
    pub fn identifier(&self, memory: &dyn TargetMemory, object: u64) -> Option<String> {
        self.ascii(memory, object).filter(|text| is_identifier(text))
    }

    /// The text of `object`, if it is a string that could name a module.
    pub fn module_name(&self, memory: &dyn TargetMemory, object: u64) -> Option<String> {
        let is_part = |part: &str| !part.is_empty() && part.bytes().all(is_name_byte);
        self.ascii(memory, object).filter(|text| text.split('.').all(is_part))
    }

    /// The text of `object`, if it is a string that could name a function, as `<module>` does.
    pub fn function_name(&self, memory: &dyn TargetMemory, object: u64) -> Option<String> {
        self.ascii(memory, object).filter(|text| is_identifier(text.trim_start_matches('<').trim_end_matches('>')))
    }

    /// Only a string in ASCII has its text straight after its fields. In any other, a length or a pointer is there.
    fn ascii(&self, memory: &dyn TargetMemory, object: u64) -> Option<String> {
        (self.type_of(memory, object)? == self.image.string_type).then_some(())?;
        let length = self.field(memory, object, 0).filter(|length| (1..=MAX_NAME_BYTES).contains(length))?;
        let fields = if self.image.minor >= 12 { 24 } else { 32 };
        let text = memory.c_string_at(object + self.header + fields, length as usize + 1)?;
        String::from_utf8(text).ok().filter(|text| text.len() as u64 == length)
    }
}

/// Whether the object with these first words has any references. The interpreter keeps some dead objects for their next use.
pub(super) fn has_references(words: [u64; 3], is_free_threaded: bool) -> bool {
    if is_free_threaded {
        // The owning thread's count, and that of the others above two bits of state.
        words[1] >> 32 != 0 || words[2] >> 2 != 0
    } else {
        words[0] as u32 != 0
    }
}

/// A count is small, or negative, or has flags in its top bits. A list's items and free lists have pointers there.
pub(super) fn is_count(word: u64) -> bool {
    matches!(word >> 32 & 0xffff, 0 | 0xffff)
}

fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit()) && text.bytes().all(is_name_byte)
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
