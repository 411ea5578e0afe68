//! The metadata of an assembly that the program is emitting, which has no file.
//!
//! The runtime keeps it in a `CMiniMdRW`, declared in `src/coreclr/md/inc/metamodelrw.h`. That has a `RecordPool` for
//! each table, then an index for each, and then the pools of strings and of blobs.

use memsampler_process::TargetMemory;
use memsampler_symbolize::pdb::tables::{METHODS, Schema, TABLES};

use super::metadata::{Metadata, Pool};
use super::words::Words;
use crate::api::words::{is_address, sparse_words, words_at};

const POOLS: usize = 45;
/// The sizes of a `RecordPool` in words. It ends with the size of its records.
const POOL_WORDS: [usize; 2] = [10, 11];
/// The pools lie within this many words from the start of their owner.
const STORE_WORDS: u64 = 1024;
/// The pool of strings, with its hash table, has at least this many words.
const STRING_POOL_WORDS: usize = 14;
const MAX_PIECES: usize = 4096;

/// `file` is the module's `PEAssembly`.
pub(crate) fn metadata(memory: &dyn TargetMemory, file: u64) -> Option<Metadata> {
    // The reader of metadata is its fourth word, or its fifth in .NET 6, and points to the store.
    [24, 32].into_iter().find_map(|offset| in_store(memory, memory.address_at(memory.address_at(file, offset)?, 16)?))
}

fn in_store(memory: &dyn TargetMemory, store: u64) -> Option<Metadata> {
    let words = sparse_words(memory, store, STORE_WORDS);
    // Each pool begins with the same table of virtual methods.
    let are_pools = |&(first, size): &(usize, usize)| {
        is_address(words[first]) && (1..POOLS).all(|number| words.get(first + number * size) == Some(&words[first]))
    };
    let (first, size) = (0..words.len()).flat_map(|first| POOL_WORDS.map(|size| (first, size))).find(are_pools)?;
    let pool = |word: usize| read_pool(memory, store + 8 * word as u64);
    let method_size = *words.get(first + (METHODS + 1) * size - 1)? as u32;
    let mut schemas = [false, true].map(Schema::uniform).into_iter();
    let schema = schemas.find(|schema| schema.row_size(METHODS) == method_size as usize)?;
    let tables = (0..TABLES).map(|number| pool(first + number * size).unwrap_or_default()).collect();
    let strings = first + POOLS * size + POOLS;
    let is_of_same_file = |word: &usize| words.get(*word).is_some_and(|table| table.abs_diff(words[first]) < 1 << 20);
    let mut later = (strings + STRING_POOL_WORDS..strings + 2 * STRING_POOL_WORDS).filter(is_of_same_file);
    Some(Metadata::new(schema, tables, pool(strings)?, later.find_map(pool)?))
}

/// A `StgPool` has its first piece just after its table of virtual methods.
fn read_pool(memory: &dyn TargetMemory, address: u64) -> Option<Pool> {
    let mut pieces = Vec::new();
    let mut next = address + 8;
    while next != 0 && pieces.len() < MAX_PIECES {
        let [data, following, sizes] = words_at(memory, next)?;
        let used = sizes >> 32;
        (is_address(data) && used <= sizes & 0xffff_ffff).then_some(())?;
        pieces.push(data..data + used);
        next = following;
    }
    Some(Pool(pieces))
}
