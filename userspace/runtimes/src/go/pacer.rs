//! The figures by which the runtime paces its collections, `gcControllerState` in `runtime/mgcpacer.go`.

use memsampler_process::TargetMemory;

use super::module::{Module, Variables};
use crate::api::words::words_at;

/// The smallest goal for the heap, at a `GOGC` of 100.
const DEFAULT_MINIMUM: u64 = 4 << 20;
/// The settings lie within this many words before the size of the globals.
const SEARCHED_WORDS: usize = 32;

/// Where the two parts of the structure are, between which releases differ.
pub(super) struct Pacer {
    settings: u64,
    /// The field with the size of the variables that can hold pointers. That is known, and so marks the place.
    globals_size: u64,
}

/// The pacer's figures at one moment.
pub(super) struct Pace {
    /// `GOGC`, unless it is off.
    pub percent: Option<u32>,
    /// `GOMEMLIMIT`, if there is one.
    pub memory_limit: Option<u64>,
    /// The size that the heap may reach by `GOGC` alone.
    pub goal: u64,
    /// What the last collection found alive.
    pub marked: u64,
    /// The spans that hold objects.
    pub in_use: u64,
    /// The free pages that the kernel has been told of, or that were never used.
    pub released: u64,
    /// The other free pages.
    pub idle: u64,
}

impl Pacer {
    pub fn find(module: &Module, sections: &[Variables]) -> Option<Self> {
        let globals: u64 = module.roots.iter().map(|range| range.end - range.start).sum();
        let windows = sections.iter().flat_map(|section| section.windows(SEARCHED_WORDS + 1));
        windows.filter(|(_, words)| words[SEARCHED_WORDS] == globals).find_map(|(address, words)| {
            let index = words.windows(3).position(are_settings)?;
            Some(Self { settings: address + 8 * index as u64, globals_size: address + 8 * SEARCHED_WORDS as u64 })
        })
    }

    pub fn read(&self, memory: &dyn TargetMemory) -> Option<Pace> {
        let [percent, limit] = words_at(memory, self.settings)?;
        let goal = memory.u64_at(self.globals_size - 8 * 9)?;
        let [_, marked, .., in_use, released, idle] = words_at::<19>(memory, self.globals_size)?;
        [marked, in_use, released, idle].iter().all(|&size| size < 1 << 48).then_some(Pace {
            percent: u32::try_from(percent as i32).ok(),
            memory_limit: Some(limit).filter(|&limit| limit < i64::MAX as u64),
            goal,
            marked,
            in_use,
            released,
            idle,
        })
    }
}

/// Whether these are `GOGC`, the memory limit, and the smallest goal, which follows from `GOGC`.
fn are_settings(words: &[u64]) -> bool {
    let &[percent, limit, minimum] = words else { return false };
    let Ok(percent) = u32::try_from(percent) else { return false };
    let is_limit = (1 << 20..=i64::MAX as u64).contains(&limit);
    let is_plain = percent != 0 || limit == i64::MAX as u64;
    is_limit && is_plain && minimum == DEFAULT_MINIMUM.wrapping_mul(percent as i32 as u64) / 100
}
