//! What the GC recorded of its last full collections, for `GC.GetGCMemoryInfo`.
//!
//! Debuggers are not told where these `last_recorded_gc_info` are. They lie among the GC's other globals, and are
//! recognized by their totals, which are the sums of their figures by generation.

use memsampler_process::TargetView;

use super::generations::Progress;
use super::tables::{GENERATIONS, OLDEST, Tables};
use crate::api::resident_memory::runs_within;
use crate::api::words::sparse_words;

const RECORD_WORDS: usize = 31;
/// How many words on either side of the background GC's state are searched.
const SEARCHED_WORDS: u64 = 2048;

struct Record {
    /// The collection's number.
    index: u64,
    survived: u64,
    is_background: bool,
}

impl Record {
    /// Gives `None` unless `words` are the record of a full collection.
    fn decode(words: &[u64]) -> Option<Self> {
        let &[index, _committed, promoted, .., heap_size, fragmentation, kind] = words else { return None };
        let [_, _, _, _, generation, _is_compacting, is_background, _] = kind.to_le_bytes();
        if usize::from(generation) != OLDEST || is_background > 1 || heap_size == 0 {
            return None;
        }
        // Each generation has its size and fragmentation before the collection, and then both after it.
        let by_generation = words[8..].chunks_exact(4).take(GENERATIONS);
        let sum = |column: usize| by_generation.clone().try_fold(0, |sum: u64, row| sum.checked_add(row[column]));
        let is_sound = sum(2) == Some(heap_size) && sum(3) == Some(fragmentation);
        let is_background = is_background == 1;
        // A background collection counts the young survivors twice. It frees nothing in generation 0.
        let young = words[10].saturating_sub(words[11]);
        let survived =
            if is_background { heap_size.saturating_sub(fragmentation).saturating_sub(young) } else { promoted };
        is_sound.then_some(Self { index, survived, is_background })
    }
}

/// The bytes that survived the last full collection that has ended.
pub(crate) fn survived(target: &TargetView<'_>, tables: &Tables, progress: &Progress) -> Option<u64> {
    if progress.generations[OLDEST].collections == 0 {
        return None;
    }
    let start = tables.background_state.checked_sub(8 * SEARCHED_WORDS)? & !7;
    let mut records = Vec::new();
    for run in runs_within(target.resident, start..start + 16 * SEARCHED_WORDS) {
        let words = sparse_words(target.memory, run.start, (run.end - run.start) / 8);
        records.extend(words.windows(RECORD_WORDS).filter_map(Record::decode));
    }
    records.retain(|record| record.index <= progress.generations[0].collections);
    records.sort_unstable_by_key(|record| record.index);
    // A background collection takes over the older of two records as it begins, and fills in the figures as it ends.
    records.pop_if(|last| last.is_background && !progress.is_background_idle());
    records.last().map(|record| record.survived)
}
