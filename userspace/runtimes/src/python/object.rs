//! One object in a copy of its block: what it refers to, and which other blocks hold its contents.
//!
//! A block starts with up to two words for a class's dict and weak references, and up to two for the collector's list.
//! None of those lists keeps anything alive, and neither does it help to say that an instance holds its class.

use memsampler_facts::AddrRange;

use super::buffer::{Buffer, Contents};
use super::dict::{TABLE_OFFSET, VALUES_OFFSET};
use super::layout::{Layout, has_references, is_count};
use super::types::{Kind, Type};
use crate::api::words::{is_address, word_in};

/// The possible offsets of an object in its block, in an order in which a wrong one is seldom taken.
const PREFIXES: &[u64] = &[16, 32, 0];
const FREE_THREADED_PREFIXES: &[u64] = &[0, 16];

pub(super) struct Object<'a> {
    layout: &'a Layout,
    block: AddrRange,
    /// The block's bytes, or the first of them if it is very large.
    bytes: &'a [u8],
    pub class: Type,
}

impl<'a> Object<'a> {
    /// Finds the object in a block, if there is one. `type_at` tells whether an address is that of a type.
    pub fn recognize(
        layout: &'a Layout,
        block: AddrRange,
        bytes: &'a [u8],
        mut type_at: impl FnMut(u64) -> Option<Type>,
    ) -> Option<Self> {
        let (block, bytes) = without_debug_headers(block, bytes);
        let size = block.end - block.start;
        let (prefixes, count_offset) =
            if layout.is_free_threaded() { (FREE_THREADED_PREFIXES, 16) } else { (PREFIXES, 0) };
        prefixes.iter().find_map(|&prefix| {
            let address = word_in(bytes, prefix + layout.header - 8);
            let has_count = is_count(word_in(bytes, prefix + count_offset));
            (has_count && is_address(address) && address.is_multiple_of(8)).then_some(())?;
            let class = type_at(address).filter(|class| class.prefix == prefix)?;
            // The basic size of a string is that of its longest form.
            let least = if class.kind == Kind::Scalar { layout.header + 8 } else { class.basic_size };
            (prefix + least <= size).then(|| Self { layout, block: block.clone(), bytes, class })
        })
    }

    pub fn address(&self) -> u64 {
        self.block.start + self.class.prefix
    }

    /// Whether it has any references.
    pub fn is_alive(&self) -> bool {
        let words = [0, 8, 16].map(|offset| word_in(self.bytes, self.class.prefix + offset));
        has_references(words, self.layout.is_free_threaded())
    }

    /// The word at `offset` in its body.
    pub fn field(&self, offset: u64) -> u64 {
        word_in(self.bytes, self.body() + offset)
    }

    /// Adds its strong references to `found`. Returns the addresses of any further fields, which the copy lacks.
    pub fn collect_references(&self, found: &mut Vec<u64>) -> AddrRange {
        let fields = self.fields();
        let copied = fields.end.min(self.bytes.len() as u64 & !7).max(fields.start);
        let weak_list = self.class.prefix.wrapping_add(self.class.weak_list_offset);
        let offsets = (fields.start..copied).step_by(8).filter(|&offset| offset != weak_list && self.is_strong(offset));
        let words = offsets.map(|offset| word_in(self.bytes, offset)).chain(self.managed_attributes());
        found.extend(words.filter(|&word| is_address(word) && !self.block.contains(&word)));
        self.block.start + copied..self.block.start + fields.end.max(copied)
    }

    /// The blocks that hold its contents.
    pub fn buffers(&self) -> impl Iterator<Item = Buffer> {
        let words = |count: u64| Contents::Words(count.min(u32::MAX.into()) as u32);
        let own = match self.class.kind {
            Kind::List => Some((self.field(8), words(self.field(0)))),
            // Each of a set's entries is a key and a hash, and the mask is one less than their number.
            Kind::Set => Some((self.field(24), words(self.field(16).saturating_add(1).saturating_mul(2)))),
            Kind::Dict if self.field(VALUES_OFFSET) == 0 => Some((self.field(TABLE_OFFSET), Contents::Table)),
            Kind::Dict if self.layout.image.minor <= 10 => Some((self.field(VALUES_OFFSET), words(self.field(0)))),
            Kind::Dict => Some((self.field(VALUES_OFFSET), Contents::Values)),
            Kind::ByteArray => Some((self.field(16), words(0))),
            _ => None,
        };
        let values = self.separate_values().map(|address| (address, Contents::Values));
        let is_separate = |&(address, _): &(u64, Contents)| {
            is_address(address) && !self.block.contains(&address) && !self.layout.is_static(address)
        };
        let type_id = self.class.buffer_id;
        own.into_iter().chain(values).filter(is_separate).map(move |(address, contents)| Buffer {
            address,
            type_id,
            contents,
        })
    }

    /// The offset of its body in the block.
    fn body(&self) -> u64 {
        self.class.prefix + self.layout.header
    }

    /// The offsets in the block of the words that may be references. What follows them is left from earlier objects.
    fn fields(&self) -> AddrRange {
        let Type { kind, prefix, basic_size, item_size, .. } = self.class;
        let size = self.block.end - self.block.start;
        let fixed = prefix + basic_size;
        let end = match kind {
            Kind::Scalar => self.body(),
            Kind::Tuple => fixed.saturating_add(self.field(0).saturating_mul(item_size)),
            Kind::Code => fixed,
            Kind::Frame => self.end_of_frame(),
            // The attributes follow a word that starts with their capacity.
            _ if self.class.has_inline_values => fixed + 8 + 8 * (word_in(self.bytes, fixed) & 0xff),
            // A generator does not have its length where other objects do.
            _ if item_size != 0 => size,
            _ => fixed,
        };
        self.body()..end.min(size) & !7
    }

    /// The offset in the block at which a frame's locals and the used part of its stack end.
    fn end_of_frame(&self) -> u64 {
        let bottom = self.field(48);
        // Python 3.9 has a pointer to the top of the stack, and 3.10 has its depth. Neither is set while it runs.
        let depth = u64::try_from(self.field(64) as i32).unwrap_or(0);
        let top = Some(self.field(56)).filter(|top| self.block.contains(top));
        top.unwrap_or(bottom.saturating_add(8 * depth)).saturating_sub(self.block.start)
    }

    fn is_strong(&self, offset: u64) -> bool {
        let in_body = offset - self.body();
        match self.class.kind {
            // Of its own fields only the second, the callback, is.
            Kind::WeakReference => !matches!(in_body, 0 | 24 | 32),
            // Between the code's namespaces and the locals lie numbers, and a stack of blocks that is never cleared.
            Kind::Frame => in_body < 48 || offset + 8 >= self.class.prefix + self.class.basic_size,
            _ => true,
        }
    }

    /// The dict that a class's instance has before its header, and the block with its attributes.
    fn managed_attributes(&self) -> impl Iterator<Item = u64> {
        self.class.has_managed_dict.then(|| word_in(self.bytes, 8)).into_iter().chain(self.separate_values())
    }

    /// In Python 3.11 and 3.12, an instance without a dict has its attributes in a block of their own.
    fn separate_values(&self) -> Option<u64> {
        self.class.has_managed_dict.then_some(())?;
        match self.layout.image.minor {
            11 => Some(word_in(self.bytes, 0)),
            12 => Some(word_in(self.bytes, 8)).filter(|tagged| tagged & 1 == 1).map(|tagged| tagged.wrapping_add(1)),
            _ => None,
        }
    }
}

/// Under `-X dev` a block starts with its size, a letter and seven guard bytes. One from malloc has that twice.
fn without_debug_headers(mut block: AddrRange, mut bytes: &[u8]) -> (AddrRange, &[u8]) {
    for _ in 0..2 {
        if let Some(([.., 0xfd, 0xfd, 0xfd, 0xfd, 0xfd, 0xfd, 0xfd], rest)) = bytes.split_first_chunk::<16>() {
            block.start += 16;
            bytes = rest;
        }
    }
    (block, bytes)
}
