//! Which words of an object are pointers, by the collector's own bitmaps. See `runtime/mbitmap.go`.
//!
//! The runtime's structures are full of stale addresses in plain numbers. One of them that leads into a list would take
//! the rest of that list from its true holder. Where a bitmap cannot be had, every word counts.

use std::rc::Rc;

use memsampler_process::TargetMemory;
use rustc_hash::FxHashMap;

use super::bookkeeping::arena_record;
use super::heap::ARENA_BYTES;
use super::span::Span;
use crate::api::words::{is_address, words_at};

/// The marks that the Green Tea collector keeps at the end of a span of small objects.
const INLINE_MARK_BYTES: usize = 128;
/// The flag and the bit of the kind by which a large type says that it has no plain bitmap, from Go 1.24 on and before.
const MASK_ON_DEMAND: u8 = 1 << 4;
const HAS_PROGRAM: u8 = 1 << 6;
const MAX_TYPE_WORDS: u64 = 1 << 17;
const MAX_TYPES: usize = 1 << 12;
/// Those of a gigabyte.
const MAX_WORDS: u64 = 1 << 27;

/// A bit for each word, which repeats for the elements of an array.
pub(super) struct Mask {
    bits: Vec<u8>,
    period: u64,
}

impl Mask {
    pub fn all() -> Self {
        Self { bits: vec![1], period: 1 }
    }

    /// The bitmap at `address`, for `words` words.
    pub fn read(memory: &dyn TargetMemory, address: u64, words: u64) -> Option<Self> {
        (is_address(address) && words <= MAX_WORDS).then_some(())?;
        let mut bits = vec![0; words.div_ceil(8) as usize];
        (memory.read_sparse(address, &mut bits) == 0).then_some(Self { bits, period: u64::MAX })
    }

    /// Whether the word that is `offset` bytes from the start is a pointer.
    pub fn has_pointer_at(&self, offset: u64) -> bool {
        let word = offset / 8 % self.period;
        self.bits.get((word / 8) as usize).is_some_and(|byte| byte >> (word % 8) & 1 == 1)
    }
}

/// Where a release keeps the bitmaps of the objects that do not know their type.
#[derive(Clone, Copy)]
pub(super) enum Bitmaps {
    /// Up to Go 1.21, in the records of the arenas, which this index leads to. Up to 1.19 a byte covers only four words.
    InArenas {
        index: u64,
        words_per_byte: u64,
    },
    /// At the end of each span.
    InSpans {
        has_inline_marks: bool,
    },
    Unknown,
}

pub(super) struct Pointers<'a> {
    memory: &'a dyn TargetMemory,
    bitmaps: Bitmaps,
    types: FxHashMap<u64, Rc<Mask>>,
}

impl<'a> Pointers<'a> {
    pub fn new(memory: &'a dyn TargetMemory, bitmaps: Bitmaps) -> Self {
        Self { memory, bitmaps, types: FxHashMap::default() }
    }

    /// The mask of all of `span`, whose objects do not know their type. `copy` has its bytes, if they are small.
    pub fn of_span(&self, span: &Span, copy: &[u8]) -> Mask {
        let mask = match self.bitmaps {
            Bitmaps::InArenas { index, words_per_byte } => self.read_from_arena(span, index, words_per_byte),
            Bitmaps::InSpans { has_inline_marks } => {
                let marks = if has_inline_marks && span.slot_size > 8 { INLINE_MARK_BYTES } else { 0 };
                let bits =
                    copy.len().checked_sub(marks + copy.len() / 64).map(|start| &copy[start..copy.len() - marks]);
                bits.map(|bits| Mask { bits: bits.to_vec(), period: u64::MAX })
            }
            Bitmaps::Unknown => None,
        };
        mask.unwrap_or_else(Mask::all)
    }

    /// The mask of a value or an array of the type at `address`.
    pub fn of_type(&mut self, address: u64) -> Rc<Mask> {
        if self.types.len() >= MAX_TYPES {
            self.types.clear();
        }
        self.types
            .entry(address)
            .or_insert_with(|| read_type(self.memory, address).unwrap_or_else(Mask::all).into())
            .clone()
    }

    /// Gives nothing for a span that crosses into the next arena.
    fn read_from_arena(&self, span: &Span, index: u64, words_per_byte: u64) -> Option<Mask> {
        let offset = span.range.start % ARENA_BYTES;
        (offset + span.size() <= ARENA_BYTES).then_some(())?;
        let address = arena_record(self.memory, index, span.range.start)?.checked_add(offset / 8 / words_per_byte)?;
        let mut mask = Mask::read(self.memory, address, span.size() / words_per_byte)?;
        if words_per_byte == 4 {
            mask.bits = mask.bits.as_chunks().0.iter().map(|[first, second]| first & 0xf | second << 4).collect();
        }
        Some(mask)
    }
}

fn read_type(memory: &dyn TargetMemory, address: u64) -> Option<Mask> {
    let [size, pointer_bytes, flags_and_kind, _, bitmap] = words_at(memory, address)?;
    let [.., flags, _, _, kind] = flags_and_kind.to_le_bytes();
    let is_plain = flags & MASK_ON_DEMAND == 0 && kind & HAS_PROGRAM == 0;
    (is_plain && (8..=size).contains(&pointer_bytes) && pointer_bytes / 8 <= MAX_TYPE_WORDS).then_some(())?;
    Some(Mask { period: size / 8, ..Mask::read(memory, bitmap, pointer_bytes / 8)? })
}
