//! The code cache: which blob holds an address, and what its header says.

use memsampler_facts::AddrRange;

use crate::jvm::hotspot::memory::Memory;
use crate::jvm::hotspot::tables::Tables;

/// A JVM has at most three code heaps.
const MAX_HEAPS: u64 = 8;
/// A heap's segment map has a byte for each segment, which says how many segments to go back towards the start of its
/// block. This value marks a free segment.
const FREE_SEGMENT: u8 = 0xff;
const MAX_HOPS: usize = 1 << 14;
const MAX_FRAME_WORDS: u64 = 1 << 16;

pub(crate) struct Heap {
    pub code: AddrRange,
    pub segment_map: AddrRange,
    segment_bits: u32,
}

/// Where a part of a blob is. Since JDK 23 most are offsets, and some parts lie outside the code cache.
#[derive(Clone, Copy)]
enum Place {
    Pointer(u64),
    /// The field is an `int` offset from the start of the blob.
    Offset(u64),
    /// The first field is a pointer, and the second an `int` offset from it.
    Beyond(u64, u64),
    /// The first field is the `int` offset of the blob's data, and the second a `u2` offset within the data.
    InData(u64, u64),
}

impl Place {
    fn in_blob(self, start: u64, header: &[u8]) -> Option<u64> {
        match self {
            Self::Pointer(field) => header.word(0, field),
            Self::Offset(field) => Some(start.wrapping_add(header.count(0, field)?)),
            Self::Beyond(base, field) => Some(header.word(0, base)?.wrapping_add(header.count(0, field)?)),
            Self::InData(data, field) => Some(start.wrapping_add(header.count(0, data)? + header.short(0, field)?)),
        }
    }
}

pub(crate) struct CodeCache {
    pub heaps: Vec<Heap>,
    /// The return address in the stub through which native code calls Java.
    pub entry_return: u64,
    block_size: u64,
    block_is_used: u64,
    header_size: u64,
    name: u64,
    size: u64,
    frame_words: u64,
    code: Place,
    method: u64,
    compile_id: u64,
    safepoints: Option<(Place, Place, SafepointLayout)>,
    /// The scopes, and the methods that they refer to.
    scopes: Option<(Place, Place)>,
    deopt_handlers: [Option<Place>; 2],
    original_pc: Option<u64>,
}

#[derive(Clone, Copy)]
struct SafepointLayout {
    size: u64,
    pc: u64,
    scope: u64,
}

/// Distinguishes a blob from any other that has the same address earlier or later. No two compilations have the same
/// `compile_id`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub start: u64,
    size: u64,
    name: u64,
    compile_id: Option<i32>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Interpreter,
    Compiled,
    /// What the JVM compiles around a call of a native method.
    Wrapper,
    Stub,
}

pub(crate) struct Blob {
    pub identity: Identity,
    pub kind: Kind,
    pub name: String,
    /// The range of the code, including the data that follows it.
    pub code: AddrRange,
    /// The size of the frame, including the return address.
    pub frame_bytes: Option<u64>,
    pub method: u64,
    safepoints: Option<(AddrRange, SafepointLayout)>,
    pub scopes: Option<(u64, u64)>,
    /// A deoptimized frame returns to one of these handlers. Its real address is saved in the frame, at the offset
    /// `original_pc`.
    pub deopt_handlers: [Option<u64>; 2],
    pub original_pc: Option<u64>,
}

impl CodeCache {
    pub fn new(tables: &Tables, memory: &impl Memory) -> Option<Self> {
        let pointer = |name: &str| tables.at(name).map(Place::Pointer);
        let offset = |name: &str| tables.at(name).map(Place::Offset);
        let beyond = |base: &str, name: &str| Some(Place::Beyond(tables.at(base)?, tables.at(name)?));
        let immutable = |name: &str| beyond("nmethod::_immutable_data", name);
        let pcs = "nmethod::_scopes_pcs_offset";
        let safepoints = || {
            let (start, end) = (immutable(pcs).zip(immutable("nmethod::_scopes_data_offset")))
                .or_else(|| offset(pcs).zip(offset("nmethod::_dependencies_offset")))?;
            let pc = tables.at("PcDesc::_pc_offset")?;
            let scope = tables.at("PcDesc::_scope_decode_offset")?;
            Some((start, end, SafepointLayout { size: tables.size("PcDesc").filter(|&size| size > 0)?, pc, scope }))
        };
        // JDK 25 keeps the methods outside the code cache, after the relocations. JDK 23 and 24 keep them in the blob.
        let after_relocations = beyond("CodeBlob::_mutable_data", "CodeBlob::_relocation_size");
        let in_data =
            || Some(Place::InData(tables.at("CodeBlob::_data_offset")?, tables.at("nmethod::_metadata_offset")?));
        let scopes = immutable("nmethod::_scopes_data_offset")
            .zip(after_relocations.or_else(in_data))
            .or_else(|| pointer("CompiledMethod::_scopes_data_begin").zip(offset("nmethod::_metadata_offset")));
        let handler = |name: &str| {
            offset(&format!("nmethod::{name}_offset")).or_else(|| pointer(&format!("CompiledMethod::{name}_begin")))
        };
        Some(Self {
            heaps: heaps(tables, memory)?,
            entry_return: tables.global(memory, "StubRoutines::_call_stub_return_address")?,
            block_size: tables.size("HeapBlock")?,
            block_is_used: tables.at("HeapBlock::Header::_used")?,
            header_size: tables.size("nmethod")?,
            name: tables.at("CodeBlob::_name")?,
            size: tables.at("CodeBlob::_size")?,
            frame_words: tables.at("CodeBlob::_frame_size")?,
            code: pointer("CodeBlob::_code_begin").or_else(|| offset("CodeBlob::_code_offset"))?,
            method: tables.at_either("nmethod::_method", "CompiledMethod::_method")?,
            compile_id: tables.at("nmethod::_compile_id")?,
            safepoints: safepoints(),
            scopes,
            deopt_handlers: ["_deopt_handler", "_deopt_mh_handler"].map(handler),
            original_pc: tables.at("nmethod::_orig_pc_offset"),
        })
    }

    pub fn has_safepoints(&self) -> bool {
        self.safepoints.is_some()
    }

    pub fn has_scopes(&self) -> bool {
        self.has_safepoints() && self.scopes.is_some()
    }

    pub fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.code.contains(&address))
    }

    /// The header of the blob at `start`, unless its block is free.
    fn header(&self, memory: &impl Memory, start: u64) -> Option<Vec<u8>> {
        let mut bytes = memory.some_bytes(start.wrapping_sub(self.block_size), self.block_size + self.header_size);
        let is_used = bytes.as_slice().flag(0, self.block_is_used)? && bytes.len() as u64 > self.block_size;
        is_used.then(|| bytes.split_off(self.block_size as usize))
    }

    fn identity(&self, start: u64, header: &[u8], is_method: bool) -> Option<Identity> {
        let compile_id = if is_method { Some(header.int(0, self.compile_id)?) } else { None };
        Some(Identity { start, size: header.count(0, self.size)?, name: header.word(0, self.name)?, compile_id })
    }

    pub fn still_has(&self, memory: &impl Memory, known: &Identity) -> bool {
        let header = self.header(memory, known.start);
        header.and_then(|header| self.identity(known.start, &header, known.compile_id.is_some())) == Some(*known)
    }

    pub fn find(&self, memory: &impl Memory, address: u64) -> Option<Blob> {
        let heap = self.heaps.iter().find(|heap| heap.code.contains(&address))?;
        let start = heap.block_of(memory, address)?.wrapping_add(self.block_size);
        let header = self.header(memory, start)?;
        let header = header.as_slice();
        let name = memory.text(header.word(0, self.name)?)?;
        let kind = match name.as_str() {
            "Interpreter" => Kind::Interpreter,
            "nmethod" => Kind::Compiled,
            "native nmethod" => Kind::Wrapper,
            _ => Kind::Stub,
        };
        let identity = self.identity(start, header, matches!(kind, Kind::Compiled | Kind::Wrapper))?;
        let place = |place: Place| place.in_blob(start, header);
        let of_compiled = |at: Place| place(at).filter(|_| kind == Kind::Compiled);
        let frame_words = header.count(0, self.frame_words).filter(|words| (2..=MAX_FRAME_WORDS).contains(words));
        let blob = Blob {
            code: place(self.code)?..start.checked_add(identity.size)?,
            frame_bytes: frame_words.map(|words| 8 * words),
            method: header.word(0, self.method).unwrap_or(0),
            safepoints: (self.safepoints)
                .and_then(|(start, end, layout)| Some((of_compiled(start)?..of_compiled(end)?, layout))),
            scopes: self.scopes.and_then(|(scopes, methods)| of_compiled(scopes).zip(of_compiled(methods))),
            deopt_handlers: self.deopt_handlers.map(|handler| of_compiled(handler?)),
            original_pc: self.original_pc.and_then(|field| header.count(0, field)),
            identity,
            kind,
            name,
        };
        (blob.code.start >= start && blob.code.contains(&address)).then_some(blob)
    }
}

pub(crate) fn heaps(tables: &Tables, memory: &impl Memory) -> Option<Vec<Heap>> {
    let list = tables.global(memory, "CodeCache::_heaps")?;
    let count = memory.count(list, tables.at_either("GrowableArrayBase::_len", "GenericGrowableArray::_len")?)?;
    let array = memory.pointer(list, tables.at("GrowableArray<int>::_data")?)?;
    let heap = |index: u64| {
        let heap = memory.pointer(array, 8 * index)?;
        let space = |field: &str| {
            let bound = |name: &str| memory.word(heap.wrapping_add(tables.at(field)?), tables.at(name)?);
            Some(bound("VirtualSpace::_low_boundary")?..bound("VirtualSpace::_high_boundary")?)
        };
        let segment_bits = (memory.count(heap, tables.at("CodeHeap::_log2_segment_size")?)? % 16) as u32;
        Some(Heap { code: space("CodeHeap::_memory")?, segment_map: space("CodeHeap::_segmap")?, segment_bits })
    };
    (0..count.min(MAX_HEAPS)).map(heap).collect()
}

impl Heap {
    fn block_of(&self, memory: &impl Memory, address: u64) -> Option<u64> {
        let mut segment = (address - self.code.start) >> self.segment_bits;
        for _ in 0..MAX_HOPS {
            match memory.array(self.segment_map.start, segment)? {
                [0] => return Some(self.code.start + (segment << self.segment_bits)),
                [FREE_SEGMENT] => return None,
                [back] => segment = segment.checked_sub(back.into())?,
            }
        }
        None
    }
}

impl Blob {
    /// Lists the addresses at which the compiler recorded which methods are running, each with the offset of that scope
    /// record.
    pub fn safepoints(&self, memory: &impl Memory) -> Vec<(u64, u64)> {
        let Some((range, layout)) = &self.safepoints else { return Vec::new() };
        let bytes = memory.bytes(range.start, range.end.wrapping_sub(range.start)).unwrap_or_default();
        let read = |entry: &[u8]| {
            let scope = entry.count(0, layout.scope).filter(|&scope| scope > 0)?;
            Some((self.code.start.wrapping_add(entry.count(0, layout.pc)?), scope))
        };
        bytes.chunks_exact(layout.size as usize).filter_map(read).collect()
    }
}
