//! Finds the stacks of glibc 2.42 and later, which have no mapping of their own.
//!
//! Their guards are marks in the page table (`MADV_GUARD_INSTALL`), so the kernel merges neighbouring stacks with each
//! other and with other memory. Each thread's `struct pthread` holds the start and the size of its stack, side by side.

use std::sync::LazyLock;

use memsampler_facts::{AddrRange, RangeMap};
use memsampler_process::{Mapping, page_size};
use memsampler_runtimes::api::resident_memory::{ResidentMemory, runs_within};

use super::{BLOCK, MAX_THREAD_VARIABLES, has_control_block};
use crate::machine::HugePages;

/// How far below the top of its stack a `struct pthread` may begin. On arm64 the thread's own variables lie above it.
const MAX_DEPTH: u64 = if cfg!(target_arch = "aarch64") { MAX_THREAD_VARIABLES } else { BLOCK };
/// The most blocks that are searched above all guards together, since a program may have many guards that belong to no
/// thread.
const MAX_SEARCHED_BLOCKS: usize = 1 << 14;

/// Whether the mapping may contain stacks with such guards. Every kernel that has these guards turns huge pages off for
/// `MAP_STACK`, unless it has no huge pages at all.
pub(crate) fn may_hold_stacks(mapping: &Mapping) -> bool {
    static HAS_HUGE_PAGES: LazyLock<bool> = LazyLock::new(|| HugePages::read().size > page_size());
    mapping.is_anonymous() && mapping.writable && (mapping.usage.no_huge_pages || !*HAS_HUGE_PAGES)
}

/// Each stack with its guard. `guards` and `resident` are runs of pages, in order.
pub(crate) fn find(
    mappings: &[Mapping],
    guards: &[AddrRange],
    resident: &[AddrRange],
    memory: &ResidentMemory<'_>,
) -> RangeMap<()> {
    let mut stacks = RangeMap::default();
    let mut budget = MAX_SEARCHED_BLOCKS;
    for mapping in mappings.iter().filter(|mapping| may_hold_stacks(mapping)) {
        add_row(memory, mapping.start..mapping.end, &mut stacks);
        // `add_row` stops at memory that is not a stack. Further rows of stacks below that are found by their guards.
        let first = guards.partition_point(|guard| guard.start < mapping.start);
        let last = guards.partition_point(|guard| guard.start < mapping.end);
        let mut limit = mapping.end;
        for guard in guards[first..last].iter().rev() {
            if stacks.get(guard.start).is_none()
                && let Some(stack) = above_guard(memory, resident, guard, limit, &mut budget)
            {
                add_row(memory, mapping.start..stack.start, &mut stacks);
                stacks.insert(stack, ());
            }
            limit = guard.start;
        }
    }
    stacks
}

/// Adds the stacks that lie one below the other at the top of `range`.
fn add_row(memory: &ResidentMemory<'_>, mut range: AddrRange, stacks: &mut RangeMap<()>) {
    while let Some(stack) = at_top_of(memory, &range) {
        range.end = stack.start;
        stacks.insert(stack, ());
    }
}

fn at_top_of(memory: &ResidentMemory<'_>, range: &AddrRange) -> Option<AddrRange> {
    let mut depths = (BLOCK..=MAX_DEPTH.min(range.end - range.start)).step_by(BLOCK as usize);
    let fits = |stack: &AddrRange| stack.end == range.end && stack.start >= range.start;
    depths.find_map(|depth| described_in(memory, range.end - depth, fits))
}

/// The stack that begins with `guard`, and ends at `limit` or below.
fn above_guard(
    memory: &ResidentMemory<'_>,
    resident: &[AddrRange],
    guard: &AddrRange,
    limit: u64,
    budget: &mut usize,
) -> Option<AddrRange> {
    let fits = |stack: &AddrRange| stack.start == guard.start && stack.end <= limit;
    let blocks = runs_within(resident, guard.end..limit).flat_map(|run| run.step_by(BLOCK as usize));
    blocks.take(*budget).inspect(|_| *budget -= 1).find_map(|block| described_in(memory, block, fits))
}

/// Finds the stack whose start and size are stored in this block. A runtime may store its own bounds without the guard,
/// so the largest range wins.
fn described_in(memory: &ResidentMemory<'_>, block: u64, fits: impl Fn(&AddrRange) -> bool) -> Option<AddrRange> {
    let words = memory.words::<{ BLOCK as usize / 8 }>(block)?;
    let described = words.windows(2).filter_map(|pair| Some(pair[0]..pair[0].checked_add(pair[1])?));
    let stacks = described.filter(|stack| stack.start.is_multiple_of(BLOCK) && stack.contains(&block) && fits(stack));
    stacks.max_by_key(|stack| stack.end - stack.start).filter(|stack| has_control_block(memory, stack.end))
}
