//! What to do about memory that glibc keeps.

use memsampler_facts::heaps::setting;

use crate::advice::{FRAGMENTED, Situation};

/// With no more arenas than this, a limit would not help.
const FEW_ARENAS: u32 = 2;
const THRESHOLD: &str = "Set MALLOC_TRIM_THRESHOLD_=131072, so that glibc gives back the free top of each arena.";
const TRIM: &str = "Call malloc_trim(0) after a peak, which gives back the free pages between live blocks.";
const ARENAS: &str = "Set MALLOC_ARENA_MAX=2, so that threads reuse each other's memory.";

/// Each remedy reaches other memory. glibc by itself trims only the tops of its heaps, and `malloc_trim` only the main
/// heap's top and the pages between blocks. Fewer arenas give nothing back, but make the free memory serve all threads.
pub(super) fn remedies(situation: &Situation<'_>) -> Vec<&'static str> {
    let heap = situation.heap;
    let at_top = heap.trimmable_at_top.unwrap_or(0);
    let threshold = setting(&heap.settings, "MALLOC_TRIM_THRESHOLD_").and_then(|value| value.parse::<u64>().ok());
    let is_threshold_low = threshold.is_some_and(|bytes| bytes <= 1 << 20);
    let between = heap.trimmable.saturating_sub(at_top);
    let has_many_arenas = heap.arenas > FEW_ARENAS && setting(&heap.settings, "MALLOC_ARENA_MAX").is_none();
    let mut steps = Vec::new();
    if situation.is_much(heap.trimmable_at_top.unwrap_or(heap.trimmable)) && !is_threshold_low {
        steps.push((at_top, THRESHOLD));
    }
    if situation.is_much(between) {
        steps.push((between, situation.trim.unwrap_or(TRIM)));
    }
    let stuck = heap.free_resident.saturating_sub(heap.trimmable);
    if has_many_arenas && situation.is_much(stuck) {
        steps.push((stuck, ARENAS));
    }
    steps.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
    if steps.is_empty() { vec![FRAGMENTED] } else { steps.into_iter().map(|(_, text)| text).collect() }
}

#[cfg(test)]
mod tests {
    use memsampler_facts::heaps::{AllocatorState, Setting};

    use super::*;

    #[test]
    fn the_remedy_is_the_one_that_reaches_the_free_memory_and_is_not_yet_in_force() {
        let advice = |trimmable, at_top, set: &str| {
            let settings = vec![Setting { key: set.into(), value: "2".into() }];
            let trimmable_at_top = Some(at_top);
            let heap = AllocatorState {
                free_resident: 100,
                trimmable,
                trimmable_at_top,
                arenas: 8,
                settings,
                ..Default::default()
            };
            remedies(&Situation { heap: &heap, trim: None, program: "" })
        };
        assert_eq!(advice(95, 90, ""), [THRESHOLD]);
        assert_eq!(advice(95, 5, ""), [TRIM]);
        assert_eq!(advice(5, 0, ""), [ARENAS]);
        assert_eq!(advice(5, 0, "MALLOC_ARENA_MAX"), [FRAGMENTED]);
    }
}
