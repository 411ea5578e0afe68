//! Finds the method at an address in a ReadyToRun image, and its map to IL.
//!
//! The module's `ReadyToRunInfo` has the image's table of functions, and a hash map in which the runtime enters each
//! method's first address before the method first runs.

use memsampler_facts::AddrRange;
use memsampler_process::TargetMemory;

use super::debug_info::DebugInfo;
use super::functions::FunctionTable;
use super::modules::MODULE_WORDS;
use super::native_format;
use super::words::Words;
use crate::api::words::{is_address, sparse_words, words_at};

const SIGNATURE: u32 = u32::from_le_bytes(*b"RTR\0");
/// The words of a `ReadyToRunInfo` among which its map lies, after a lock.
const MAP_WORDS: std::ops::Range<u64> = 32..80;
/// A map's size is one of this many primes.
const PRIMES: u64 = 72;
/// The last word of a lock has this flag.
const LOCK_IS_READY: u64 = 1 << 31;
const BUCKET_SIZE: u64 = 64;
/// This bit of a bucket's first value says that a key had to go on to another bucket.
const HAS_OVERFLOWED: u64 = 1 << 63;
const MAX_PROBES: usize = 256;
/// A method's exception handlers follow it as functions of their own.
const MAX_HANDLERS: usize = 256;
/// The header has the format's version at 4, and the number of sections at 12. Each section's type, address and
/// size follow.
const HEADER_BYTES: u64 = 16;
const SECTION_BYTES: u64 = 12;
const MAX_SECTIONS: u32 = 64;
const DEBUG_INFO_SECTION: u32 = 105;
/// An image with this section has the rarely used parts of its methods apart from the rest.
const HOT_COLD_SECTION: u32 = 120;
/// The version of the format that came with .NET 10. Later ones change the map again.
const PACKED_FORMAT: u16 = 16;

pub(crate) struct PrecompiledMethod {
    /// Its `MethodDesc`.
    pub method: u64,
    /// From its start to the end of the function that was asked for, which may be one of its exception handlers.
    pub code: AddrRange,
    pub debug_info: Option<DebugInfo>,
    pub gc_info: Option<u64>,
}

/// The array that has each method's map to IL at the index of its first function.
#[derive(Clone, Copy)]
struct DebugSection {
    array: u64,
    is_packed: bool,
}

impl DebugSection {
    fn find(memory: &dyn TargetMemory, header: u64, base: u64) -> Option<Self> {
        let format = memory.u16_at(header + 4).filter(|&format| format <= PACKED_FORMAT)?;
        let count = memory.u32_at(header + 12)?.min(MAX_SECTIONS);
        let sections = (0..u64::from(count)).map(|index| header + HEADER_BYTES + index * SECTION_BYTES);
        let section = |kind| sections.clone().find(|&section| memory.u32_at(section) == Some(kind));
        section(HOT_COLD_SECTION).is_none().then_some(())?;
        let array = base + u64::from(memory.u32_at(section(DEBUG_INFO_SECTION)? + 4)?);
        Some(Self { array, is_packed: format == PACKED_FORMAT })
    }

    fn of_function(self, memory: &dyn TargetMemory, index: u32) -> Option<DebugInfo> {
        let element = native_format::element(memory, self.array, index)?;
        // Methods with equal maps share one, and the later elements give the distance back to it.
        let start = match native_format::number(memory, element)? {
            (0, next) => next,
            (distance, _) => element.checked_sub(distance.into())?,
        };
        Some(DebugInfo { start, is_packed: self.is_packed })
    }
}

pub(crate) struct PrecompiledImage {
    functions: FunctionTable,
    /// The address of the pointer to the map's buckets, which changes as the map grows.
    buckets: u64,
    debug_section: Option<DebugSection>,
}

impl PrecompiledImage {
    pub fn find(memory: &dyn TargetMemory, version: u32, module: u64, base: u64) -> Option<Self> {
        let is_header = |header| memory.u32_at(header) == Some(SIGNATURE);
        let is_info =
            |info| memory.address_at(info, 0) == Some(module) && memory.find_field(info, 3, is_header).is_some();
        let own = memory.address_at(module, memory.find_field(module, MODULE_WORDS, is_info)?)?;
        let (composite, table) = if version == 6 { (32, 64) } else { (40, 80) };
        // Assemblies that were compiled together share one image. Otherwise this leads back to the same structure.
        let info = memory.address_at(own, composite)?;
        let [entries, count] = words_at(memory, info + table)?;
        let first = info + 8 * MAP_WORDS.start;
        let words = sparse_words(memory, first, MAP_WORDS.end - MAP_WORDS.start);
        let is_map = |fields: &[u64]| {
            let &[lock, comparer, prime, buckets] = fields else { return false };
            lock & LOCK_IS_READY != 0 && comparer == 0 && prime < PRIMES && bucket_count(memory, buckets).is_some()
        };
        let buckets = first + 8 * (words.windows(4).position(is_map)? as u64 + 3);
        let header = memory.find_field(info, 3, is_header).and_then(|offset| memory.address_at(info, offset));
        let debug_section = header.and_then(|header| DebugSection::find(memory, header, base));
        let functions = FunctionTable { entries, count: count as u32, base };
        is_address(entries).then_some(Self { functions, buckets, debug_section })
    }

    /// Whether any function holds `address`. The rest of the image's code is stubs.
    pub fn has_function_at(&self, memory: &dyn TargetMemory, address: u64) -> Option<bool> {
        // Once the process has gone nothing can be read, which must not make stubs of its methods.
        self.functions.start(memory, 0).map(|_| self.functions.find(memory, address).is_some())
    }

    pub fn method_at(&self, memory: &dyn TargetMemory, address: u64) -> Option<PrecompiledMethod> {
        let last = self.functions.find(memory, address)?;
        let buckets = memory.address_at(self.buckets, 0)?;
        let indexes = (0..=last).rev().take(MAX_HANDLERS);
        let mut starts = indexes.map_while(|index| Some((index, self.functions.start(memory, index)?)));
        let (first, start, method) =
            starts.find_map(|(index, start)| Some((index, start, look_up(memory, buckets, start)?)))?;
        Some(PrecompiledMethod {
            method,
            code: start..self.functions.end(memory, last)?,
            debug_info: self.debug_section.and_then(|section| section.of_function(memory, first)),
            gc_info: self.functions.after_unwind_data(memory, first),
        })
    }
}

/// The array of buckets begins with their number, which is a prime.
fn bucket_count(memory: &dyn TargetMemory, buckets: u64) -> Option<u32> {
    let [count] = words_at(memory, buckets)?;
    u32::try_from(count).ok().filter(|&count| count > 2 && count % 2 == 1)
}

/// Searches a `PtrHashMap` of `src/coreclr/vm/hash.h`, whose buckets have four keys and then four values.
fn look_up(memory: &dyn TargetMemory, buckets: u64, key: u64) -> Option<u64> {
    let count = bucket_count(memory, buckets)?;
    let step = 1 + ((key >> 5) as u32).wrapping_add(1) % (count - 1);
    let mut hash = (key >> 2) as u32;
    for _ in 0..MAX_PROBES {
        let bucket = words_at::<8>(memory, buckets + BUCKET_SIZE * (1 + u64::from(hash % count)))?;
        let (keys, values) = bucket.split_at(4);
        if let Some(slot) = keys.iter().position(|&other| other == key) {
            return Some(values[slot] << 1);
        }
        (values[0] & HAS_OVERFLOWED != 0).then_some(())?;
        hash = hash.wrapping_add(step);
    }
    None
}
