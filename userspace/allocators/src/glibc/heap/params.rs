//! `mp_`, which holds malloc's settings, the start of the main arena and the totals of mapped blocks.

use memsampler_facts::ledger::MallocSettings;

use super::chunk::MAX_SIZE;
use crate::heaps::memory::{ADDRESS_LIMIT, Memory, may_be_heap};

const DEFAULT_MMAP_MAX: u32 = 65536;
const DEFAULT_ARENA_TEST: u64 = 8;
const DEFAULT_HEAP_RESERVATION: u64 = 64 << 20;
/// The part that matters starts four words before `mmapped_mem` and ends three after it.
pub(super) const WORDS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// An unused `max_total_mem` precedes `sbrk_base`.
    WithTotal,
    Plain,
    /// From 2.35, `hp_pagesize` and `hp_flags` precede the counters.
    WithHugePages,
}

/// Where `mp_` is.
#[derive(Debug, Clone, Copy)]
pub(super) struct Location {
    address: u64,
    layout: Layout,
}

/// The separately mapped blocks, as glibc counts them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Totals {
    pub(super) count: u64,
    pub(super) bytes: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Params {
    pub(super) mapped: Totals,
    /// The first address that the main arena got, or 0.
    pub(super) sbrk_base: u64,
    /// The size and alignment of each heap of a thread's arena.
    pub(super) heap_reservation: u64,
}

impl Location {
    /// Tells whether `words`, copied from `address`, are that part of `mp_`.
    pub(super) fn recognize(memory: &Memory, address: u64, words: [u64; WORDS], main_is_empty: bool) -> Option<Self> {
        let fits = |layout: &Layout| {
            let Some(params) = layout.decode(words) else { return false };
            let [count, limit, peak_count, fixed_threshold] = layout.counters(words);
            let [.., bytes, peak_bytes, _, _] = words;
            // Setting the limit also fixes the threshold.
            let settings_agree = fixed_threshold == 1 || (fixed_threshold == 0 && limit == DEFAULT_MMAP_MAX);
            let peaks_agree = count <= peak_count && bytes <= peak_bytes && (peak_count == 0) == (peak_bytes == 0);
            settings_agree
                && peaks_agree
                && peak_bytes < MAX_SIZE
                && (bytes | peak_bytes).is_multiple_of(4096)
                && params.sbrk_base.is_multiple_of(8)
                && match main_is_empty {
                    true => params.sbrk_base == 0 && limit == DEFAULT_MMAP_MAX,
                    false => memory.mapping_at(params.sbrk_base).is_some_and(|at| at.writable && may_be_heap(at)),
                }
        };
        let layout = [Layout::Plain, Layout::WithTotal, Layout::WithHugePages].into_iter().find(fits)?;
        Some(Self { address, layout })
    }

    pub(super) fn read(self, memory: &Memory) -> Option<Params> {
        self.layout.decode(memory.words(self.address)?)
    }

    pub(super) fn settings(self, memory: &Memory) -> Option<MallocSettings> {
        let before = |words: u64| self.address.checked_sub(8 * words);
        let start = match self.layout {
            Layout::Plain | Layout::WithTotal => before(3)?,
            Layout::WithHugePages if has_thp_mode(memory.words(before(4)?)?) => before(7)?,
            Layout::WithHugePages => before(6)?,
        };
        let [trim_threshold, _top_pad, mmap_threshold, _arena_test, arena_max] = memory.words(start)?;
        let [.., fixed_threshold] = self.layout.counters(memory.words(self.address)?);
        Some(MallocSettings { arena_max, trim_threshold, mmap_threshold, has_fixed_thresholds: fixed_threshold != 0 })
    }
}

/// Whether the three words before `thp_pagesize` are `arena_test`, `arena_max` and `thp_mode`, as in glibc 2.43. In 2.35
/// they are `mmap_threshold`, `arena_test` and `arena_max`.
fn has_thp_mode([first, second, third]: [u64; 3]) -> bool {
    const THP_MODES: u64 = 4;
    const SMALLEST_PAGE: u64 = 4096;
    // Where `arena_test` was changed, it is still a small count, and a threshold of less than a page is of no use.
    let starts_with_arena_test =
        first == DEFAULT_ARENA_TEST || (second != DEFAULT_ARENA_TEST && (1..SMALLEST_PAGE).contains(&first));
    third < THP_MODES && starts_with_arena_test
}

impl Layout {
    /// `n_mmaps`, `n_mmaps_max`, `max_n_mmaps` and `no_dyn_threshold`.
    fn counters(self, words: [u64; WORDS]) -> [u32; 4] {
        let first = if self == Self::WithHugePages { 3 } else { 4 };
        [0, 1, 2, 3].map(|index| (words[(first + index) / 2] >> ((first + index) % 2 * 32)) as u32)
    }

    fn decode(self, words: [u64; WORDS]) -> Option<Params> {
        let [huge_page, .., bytes, _, after_peak, last] = words;
        let sbrk_base = if self == Self::WithTotal { (after_peak == 0).then_some(last)? } else { after_peak };
        let heap_reservation = match self {
            Self::WithHugePages if huge_page != 0 => {
                (huge_page.is_power_of_two() && (1 << 16..1 << 35).contains(&huge_page)).then(|| 4 * huge_page)?
            }
            _ => DEFAULT_HEAP_RESERVATION,
        };
        let mapped = Totals { count: self.counters(words)[0].into(), bytes };
        (bytes < MAX_SIZE && sbrk_base < ADDRESS_LIMIT).then_some(Params { mapped, sbrk_base, heap_reservation })
    }
}
