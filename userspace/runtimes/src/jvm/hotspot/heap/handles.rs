//! The handles by which native code and the JVM itself refer to objects.
//!
//! An `OopStorage` begins with its name and its array of blocks. The array has its capacity, its length, a count of
//! references and then the blocks. A block has 64 handles, and then a bit for each that is in use.

use memsampler_facts::contents::Root;
use memsampler_process::{TargetMemory, TargetView};

use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::loaders::list;
use crate::jvm::hotspot::heap::side_tables::library_words;
use crate::jvm::hotspot::memory::Memory;

const BLOCK_BYTES: u64 = 64 * 8;
/// A class loader has its handles in a list of chunks, each with 32 handles, their count and the next chunk.
const CHUNK_BYTES: u64 = 32 * 8;
/// The JVM has five storages of strong handles, and ten of weak ones.
const MAX_STORAGES: usize = 16;
/// A census reads no more blocks than this.
const MAX_COUNTED_BLOCKS: usize = 1 << 13;

fn blocks(jvm: Jvm<'_>, storage: u64) -> Option<Vec<u64>> {
    let array = jvm.memory.pointer(storage, 8)?;
    let length = jvm.memory.word(array, 8).filter(|&length| Some(length) <= jvm.memory.word(array, 0))?;
    Some(jvm.memory.words(array.checked_add(24)?, length.checked_mul(8)?))
}

/// The number of JNI global references. Where there are very many, it is estimated from evenly spaced blocks.
pub(super) fn count_jni_globals(jvm: Jvm<'_>) -> Option<u64> {
    let blocks = blocks(jvm, jvm.global("JNIHandles::_global_handles")?)?;
    let step = blocks.len().div_ceil(MAX_COUNTED_BLOCKS).max(1);
    let in_use = |&block: &u64| Some(u64::from(jvm.memory.word(block, BLOCK_BYTES)?.count_ones()) * step as u64);
    blocks.iter().step_by(step).map(in_use).sum()
}

/// The kind, the name and the blocks of each storage of strong handles.
pub(super) fn strong_storages(jvm: Jvm<'_>, target: &TargetView<'_>) -> Option<Vec<(Root, &'static str, Vec<u64>)>> {
    let of_jni = jvm.global("JNIHandles::_global_handles")?;
    let mut storages = vec![(Root::Handle, "JNI global references", blocks(jvm, of_jni)?)];
    // From JDK 14 on, the others are listed beside that one in `OopStorageSet`, which is not exported.
    let mut others = Vec::new();
    for words in library_words(jvm, target) {
        for index in (0..words.len()).filter(|&index| words[index] == of_jni).take(MAX_STORAGES) {
            others.extend(words[index.saturating_sub(MAX_STORAGES)..].iter().take(2 * MAX_STORAGES));
        }
    }
    others.sort_unstable();
    others.dedup();
    for storage in others.into_iter().filter(|&storage| storage != of_jni) {
        let name = jvm.memory.pointer(storage, 0).and_then(|name| jvm.memory.text(name)).unwrap_or_default();
        if ["VM Global", "Thread OopStorage", "JVMTI OopStorage"].contains(&name.as_str()) {
            storages.push((Root::Runtime, "the JVM's handles", blocks(jvm, storage)?));
        }
    }
    (storages.len() > 1 || jvm.description.release < 14).then_some(storages)
}

/// The references in the handles of a block that are in use.
pub(super) fn in_block(memory: &dyn TargetMemory, block: u64) -> impl Iterator<Item = u64> + use<> {
    let in_use = memory.word(block, BLOCK_BYTES).unwrap_or(0);
    let handles = memory.words(block, BLOCK_BYTES).into_iter().zip(0..);
    handles.filter(move |(_, bit)| in_use >> bit & 1 == 1).map(|(reference, _)| reference)
}

/// The references that a `ClassLoaderData` holds. Their list is not exported, but is the field before its classes.
pub(super) fn of_loader(jvm: Jvm<'_>, loader: u64) -> impl Iterator<Item = u64> {
    let field = jvm.member(loader, "ClassLoaderData::_klasses").and_then(|classes| classes.checked_sub(8));
    let first = field.and_then(|field| jvm.memory.pointer(field, 0));
    let used = move |chunk: u64| {
        let bytes =
            jvm.memory.count(chunk, CHUNK_BYTES).map(|count| 8 * count).filter(|&bytes| bytes <= CHUNK_BYTES)?;
        Some(jvm.memory.words(chunk, bytes))
    };
    list(first, move |chunk| jvm.memory.pointer(chunk, CHUNK_BYTES + 8)).map_while(used).flatten()
}
