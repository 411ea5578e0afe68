//! Where an object's references are. The `GCDesc` that says so lies below the method table, and grows downwards.

use std::ops::Range;

use memsampler_process::TargetMemory;

use super::method_table::MethodTable;
use crate::api::words::sparse_words;

const MAX_SERIES: u64 = 1 << 14;
/// An object's size includes the header of the next one.
const HEADER: u64 = 8;

#[derive(Debug, Clone)]
pub(crate) enum References {
    /// Runs of references, each as its offset and its length less the object's size.
    Series(Box<[(u64, u64)]>),
    /// An array of structures: from `start` on, runs of references and the bytes after each repeat to its end.
    Repeating { start: u64, pattern: Box<[(u64, u64)]> },
}

impl References {
    pub fn read(memory: &dyn TargetMemory, table: &MethodTable) -> Option<Self> {
        if !table.has_references() {
            return Some(Self::Series(Box::default()));
        }
        let top = table.address - 8;
        let signed_count = memory.u64_at(top)? as i64;
        let count = Some(signed_count.unsigned_abs()).filter(|count| (1..=MAX_SERIES).contains(count))?;
        if signed_count > 0 {
            let words = sparse_words(memory, top.checked_sub(16 * count)?, 2 * count);
            return Some(Self::Series(words.chunks_exact(2).rev().map(|pair| (pair[1], pair[0])).collect()));
        }
        let mut words = sparse_words(memory, top.checked_sub(8 * (count + 1))?, count + 1);
        let start = words.pop()?;
        let pattern: Box<[_]> = words.iter().rev().map(|word| (8 * (word & 0xffff_ffff), word >> 32)).collect();
        pattern.iter().all(|&(length, _)| length > 0).then_some(Self::Repeating { start, pattern })
    }

    /// Calls `visit` with the offsets of each run of references in an object of this size. The runs are in order.
    pub fn for_each_run(&self, size: u64, mut visit: impl FnMut(Range<u64>)) {
        let end = size - HEADER;
        match self {
            Self::Series(series) => {
                let mut covered = 0;
                for &(offset, length) in series {
                    let run = offset.max(covered)..offset.saturating_add(length.wrapping_add(size)).min(end);
                    covered = covered.max(run.end);
                    visit(run);
                }
            }
            Self::Repeating { start, pattern } => {
                let mut offset = *start;
                for &(length, gap) in pattern.iter().cycle() {
                    if offset >= end {
                        break;
                    }
                    visit(offset..(offset + length).min(end));
                    offset += length + gap;
                }
            }
        }
    }
}
