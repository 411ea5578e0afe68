//! Finds thread stacks: a guard, then memory with a thread's control block at its top.

use memsampler_facts::Span;
use memsampler_process::Mapping;

use crate::peek::Peek;

const MAX_GUARD: u64 = 64 << 10;
/// A stack for signal handlers has a guard, but no control block.
const MAX_SIGNAL_STACK: u64 = 128 << 10;
/// Older kernels merge a stack with the mapping above it, so its top is also sought at the usual sizes.
const USUAL_SIZES: [u64; 6] = [8 << 20, 1536 << 10, 1 << 20, 2 << 20, 512 << 10, 256 << 10];

/// Each stack with its guard.
pub(crate) fn find<'a>(mappings: &'a [Mapping], peek: &'a Peek<'_>) -> impl Iterator<Item = Span> + 'a {
    mappings.windows(2).filter_map(|pair| {
        let [guard, stack] = pair else { return None };
        let is_guard = guard.is_anonymous() && !guard.accessible() && !guard.usage.dont_dump;
        (is_guard && guard.end == stack.start && stack.is_anonymous() && stack.writable).then_some(())?;
        let tops = [stack.end].into_iter().chain(USUAL_SIZES.map(|size| stack.start + size));
        let top = tops.filter(|&top| top <= stack.end).find(|&top| has_control_block(peek, top));
        // The guard may have merged with a reservation below it.
        let bottom = if guard.size() <= MAX_GUARD { guard.start } else { stack.start };
        let is_signal_stack = guard.size() <= MAX_GUARD && stack.size() <= MAX_SIGNAL_STACK;
        Some(bottom..top.or(is_signal_stack.then_some(stack.end))?)
    })
}

/// The x86-64 ABI has a control block begin with its own address.
fn has_control_block(peek: &Peek<'_>, top: u64) -> bool {
    let page = top - 4096;
    peek.words::<512>(page)
        .is_some_and(|words| words.into_iter().zip((page..).step_by(8)).any(|(word, address)| word == address))
}
