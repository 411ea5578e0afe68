//! Finds the memory that belongs to threads: their stacks and their thread-local variables.

use memsampler_facts::AddrRange;
use memsampler_process::{Mapping, TargetView};

use crate::ranges;
use crate::request::Thread;
use crate::window::words;

/// A function may use this much below the stack pointer.
const RED_ZONE: u64 = 128;
const MAX_GUARD: u64 = 64 << 10;

/// Whether a small stretch of memory has the main thread's control block, and so its thread-local variables. On x86-64
/// that block's first and third words hold its own address.
pub(crate) fn has_control_block(start: u64, bytes: &[u8]) -> bool {
    let mut triples = words(start, bytes).zip(words(start, bytes).skip(2));
    bytes.len() <= 64 << 10 && triples.any(|((address, first), (_, third))| first == address && third == address)
}

/// The threads' stacks, split at their stack pointers where those are known.
pub(crate) struct Stacks {
    pub live: Vec<AddrRange>,
    pub stale: Vec<AddrRange>,
}

impl Stacks {
    pub fn find(target: &TargetView<'_>, threads: &[Thread]) -> Self {
        let is_guard = |one: &Mapping| !one.accessible() && one.is_anonymous() && one.size() <= MAX_GUARD;
        let guarded = target.mappings.windows(2).filter(|pair| is_guard(&pair[0]) && pair[0].end == pair[1].start);
        let main = target.mappings.iter().filter(|mapping| mapping.name == "[stack]");
        let whole: Vec<_> = guarded.map(|pair| &pair[1]).chain(main).map(|stack| stack.start..stack.end).collect();
        let whole = ranges::merged(whole);
        let pointers = threads.iter().filter_map(|thread| thread.stack_pointer);
        let used = pointers.filter_map(|top| Some(top.saturating_sub(RED_ZONE)..target.mapping_at(top)?.end));
        let used = ranges::merged(used.collect());
        let below = |part: &AddrRange| Some(ranges::containing(&whole, part.start)?.start..part.start);
        let stale = ranges::merged(used.iter().filter_map(below).collect());
        Self { live: ranges::merged([whole, used].concat()), stale }
    }
}
