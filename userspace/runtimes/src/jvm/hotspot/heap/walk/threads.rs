//! The Java threads: their `Thread` objects, their stacks, and the buffers in which they allocate.

use memsampler_facts::AddrRange;

use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::loaders::list;
use crate::jvm::hotspot::memory::Memory;

const HANDLES_IN_BLOCK: u64 = 32;
/// Room for the header of the array with which a buffer's rest is filled, in words.
const FILLER_WORDS: u64 = 2;

/// The address of each `JavaThread`.
pub(super) fn all(jvm: Jvm<'_>) -> Option<Vec<u64>> {
    let Some(threads) = jvm.global("ThreadsSMRSupport::_java_thread_list") else {
        let first = jvm.global("Threads::_thread_list")?;
        return Some(list(Some(first), |thread| jvm.pointer(thread, "JavaThread::_next")).collect());
    };
    let length = jvm.count(threads, "ThreadsList::_length")?;
    Some(jvm.memory.words(jvm.pointer(threads, "ThreadsList::_threads")?, 8 * length))
}

/// The address of the reference to its `java.lang.Thread`.
pub(super) fn object_handle(jvm: Jvm<'_>, thread: u64) -> Option<u64> {
    let field = jvm.member(thread, "JavaThread::_threadObj")?;
    // Until the JVM had a storage for its own handles, the field was the reference itself.
    if jvm.description.release < 16 { Some(field) } else { jvm.memory.pointer(field, 0) }
}

/// The part of its stack that can have Java frames. That is all of it while the thread runs Java code.
pub(super) fn stack(jvm: Jvm<'_>, thread: u64) -> Option<AddrRange> {
    let base = jvm.word(thread, "JavaThread::_stack_base")?;
    let whole = base.checked_sub(jvm.word(thread, "JavaThread::_stack_size")?)?..base;
    let last_frame = jvm.word(jvm.member(thread, "JavaThread::_anchor")?, "JavaFrameAnchor::_last_Java_sp")?;
    Some(if whole.contains(&last_frame) { last_frame..base } else { whole })
}

/// The references that native methods have in JNI's local handles.
pub(super) fn local_handles(jvm: Jvm<'_>, thread: u64) -> Vec<u64> {
    let field = jvm.any(&["JavaThread::_active_handles", "Thread::_active_handles"]);
    let first = field.and_then(|field| jvm.pointer(thread, field));
    let used = |block: u64| {
        let count = jvm.count(block, "JNIHandleBlock::_top").filter(|&count| count > 0)?;
        Some(jvm.memory.words(jvm.member(block, "JNIHandleBlock::_handles")?, 8 * count.min(HANDLES_IN_BLOCK)))
    };
    list(first, |block| jvm.pointer(block, "JNIHandleBlock::_next")).map_while(used).flatten().collect()
}

/// The unused part of each thread's allocation buffer, sorted. It holds what was there before the last collection.
pub(super) fn allocation_gaps(jvm: Jvm<'_>, alignment: u64) -> Vec<AddrRange> {
    let for_filler = jvm.count(0, "CollectedHeap::_lab_alignment_reserve").unwrap_or(FILLER_WORDS);
    let for_prefetch = jvm.count(0, "ThreadLocalAllocBuffer::_reserve_for_allocation_prefetch").unwrap_or(0);
    let reserve = (8 * for_filler.max(for_prefetch)).next_multiple_of(alignment);
    let gap = |thread: u64| {
        let buffer = jvm.member(thread, "Thread::_tlab")?;
        let top = jvm.pointer(buffer, "ThreadLocalAllocBuffer::_top")?;
        // A heap sampler lowers `_end`. The next field is the true end.
        let end = jvm.memory.word(jvm.member(buffer, "ThreadLocalAllocBuffer::_end")?, 8)?;
        Some(top..end.checked_add(reserve)?).filter(|gap| !gap.is_empty())
    };
    let mut gaps: Vec<_> = all(jvm).unwrap_or_default().into_iter().filter_map(gap).collect();
    gaps.sort_by_key(|gap| gap.start);
    gaps
}
