//! Finds the method at an address in a ReadyToRun image.
//!
//! The module's `ReadyToRunInfo` has the image's table of functions, and a hash map in which the runtime enters each
//! method's first address before the method first runs.

use memsampler_process::TargetMemory;

use super::functions::FunctionTable;
use super::modules::MODULE_WORDS;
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

pub(crate) struct PrecompiledImage {
    functions: FunctionTable,
    /// The address of the pointer to the map's buckets, which changes as the map grows.
    buckets: u64,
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
        is_address(entries).then_some(Self { functions: FunctionTable { entries, count: count as u32, base }, buckets })
    }

    /// Whether any function holds `address`. The rest of the image's code is stubs.
    pub fn has_function_at(&self, memory: &dyn TargetMemory, address: u64) -> Option<bool> {
        // Once the process has gone nothing can be read, which must not make stubs of its methods.
        self.functions.start(memory, 0).map(|_| self.functions.find(memory, address).is_some())
    }

    /// The `MethodDesc` of the code at `address`.
    pub fn method_at(&self, memory: &dyn TargetMemory, address: u64) -> Option<u64> {
        let index = self.functions.find(memory, address)?;
        let buckets = memory.address_at(self.buckets, 0)?;
        let mut starts = (0..=index).rev().take(MAX_HANDLERS).map_while(|index| self.functions.start(memory, index));
        starts.find_map(|start| look_up(memory, buckets, start))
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
