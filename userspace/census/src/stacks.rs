//! Finds thread stacks: a guard, then memory with a thread's control block at its top.

pub(crate) mod glibc;

use memsampler_facts::{AddrRange, RangeMap};
use memsampler_process::Mapping;
use memsampler_runtimes::api::resident_memory::ResidentMemory;

const MAX_GUARD: u64 = 64 << 10;
/// A stack for signal handlers has a guard, but no control block.
const MAX_SIGNAL_STACK: u64 = 128 << 10;
/// Older kernels merge a stack with the mapping above it, so its top is also sought at the usual sizes.
const USUAL_SIZES: [u64; 6] = [8 << 20, 1536 << 10, 1 << 20, 2 << 20, 512 << 10, 256 << 10];

/// How much is searched at a time. It lies within one page of any size.
const BLOCK: u64 = 4096;
const MAX_THREAD_VARIABLES: u64 = 64 << 10;

/// Finds each stack whose guard is a separate mapping, guard included, and then appends the `known` stacks.
pub(crate) fn find<'a>(
    mappings: &'a [Mapping],
    known: &'a RangeMap<()>,
    memory: &'a ResidentMemory<'_>,
) -> impl Iterator<Item = AddrRange> + 'a {
    let guarded = mappings.windows(2).filter_map(|pair| {
        let [guard, stack] = pair else { return None };
        let is_guard = guard.is_anonymous() && !guard.accessible() && !guard.usage.dont_dump;
        (is_guard && guard.end == stack.start && stack.is_anonymous() && stack.writable).then_some(())?;
        let end = known.within(&(stack.start..stack.end)).next().map_or(stack.end, |(above, ())| above.start);
        let tops = [end].into_iter().chain(USUAL_SIZES.map(|size| stack.start + size));
        let top = tops.filter(|&top| top <= end).find(|&top| has_control_block(memory, top));
        // The guard may have merged with a reservation below it.
        let bottom = if guard.size() <= MAX_GUARD { guard.start } else { stack.start };
        let is_signal_stack = guard.size() <= MAX_GUARD && end - stack.start <= MAX_SIGNAL_STACK;
        Some(bottom..top.or(is_signal_stack.then_some(end))?)
    });
    guarded.chain(known.within(&(0..u64::MAX)).map(|(stack, ())| stack))
}

/// Whether a thread control block lies just below `top`. Such a block holds its own address: on x86-64 by the ABI, and
/// on arm64 in musl's first field and in the head of glibc's list of robust mutexes. On arm64 the thread-local
/// variables lie above the block.
fn has_control_block(memory: &ResidentMemory<'_>, top: u64) -> bool {
    let holds = |depth: u64, is_mark: fn(&[u64], u64) -> bool| {
        let Some(start) = top.checked_sub(depth) else { return false };
        let Some(words) = memory.words::<{ BLOCK as usize / 8 }>(start) else { return false };
        (0..words.len()).any(|index| is_mark(&words[index..], start + 8 * index as u64))
    };
    let mut deeper = (2 * BLOCK..=MAX_THREAD_VARIABLES).step_by(BLOCK as usize);
    holds(BLOCK, |words, address| words[0] == address)
        || (cfg!(target_arch = "aarch64") && deeper.any(|depth| holds(depth, is_empty_robust_list)))
}

/// Whether `words` begin with glibc's head of an empty robust list: its own address, and then the offset from a mutex's
/// link to its lock.
fn is_empty_robust_list(words: &[u64], address: u64) -> bool {
    words.starts_with(&[address, -32i64 as u64])
}
