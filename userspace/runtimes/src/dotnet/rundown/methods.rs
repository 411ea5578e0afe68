//! Counts, from outside, the methods that a rundown would list.
//!
//! The size of the compiled code says little, since a method may take 16 bytes or 16 KB. But the word before each
//! method points to the method's own header, in the runtime's writable memory. So this counts the distinct pointers of
//! that kind. A few of them are constants in the code, which makes the count about a tenth too high.

use memsampler_facts::RangeMap;
use memsampler_process::{Mapping, Page, Process, TargetMemory, page_size};
use rustc_hash::FxHashSet;

use crate::dotnet::locate::JIT_FILE;

/// This many methods rule out a rundown, so the search stops there and its count is scaled to the rest of the code.
const MAX_COUNTED: usize = 1 << 19;
const MAX_SEARCHED_BYTES: u64 = 64 << 20;
/// A dynamic method's header follows its code, which is hardly ever larger than this.
const LARGEST_DYNAMIC_METHOD: u64 = 64 << 10;
/// A rundown lists the precompiled methods that have run. Real programs have one for each 4 KB of such code in RAM.
const RESIDENT_BYTES_PER_PRECOMPILED: u64 = 2 << 10;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct MethodCount {
    pub compiled: u64,
    pub precompiled: u64,
}

fn is_runtime_memory(mapping: &Mapping) -> bool {
    (mapping.is_anonymous() && mapping.name.is_empty()) || mapping.file_name() == JIT_FILE
}

impl MethodCount {
    pub fn of(process: &Process) -> std::io::Result<Self> {
        let mappings = process.smaps()?;
        // A single-file application has its precompiled code in the program itself.
        let program = std::fs::read_link(process.proc_path("exe"))?;
        let is_precompiled = |mapping: &&Mapping| {
            mapping.executable
                && (mapping.file_name().ends_with(".dll") || program.as_os_str() == mapping.name.as_str())
        };
        let resident: u64 = mappings.iter().filter(is_precompiled).map(|mapping| mapping.usage.resident).sum();
        Ok(Self {
            compiled: count_compiled(&mappings, &process.memory()?),
            precompiled: resident / RESIDENT_BYTES_PER_PRECOMPILED,
        })
    }
}

fn count_compiled(mappings: &[Mapping], memory: &impl TargetMemory) -> u64 {
    let mut writable = RangeMap::default();
    for mapping in mappings.iter().filter(|mapping| mapping.writable && is_runtime_memory(mapping)) {
        writable.insert(mapping.start..mapping.end, ());
    }
    let code = || mappings.iter().filter(|mapping| mapping.executable && is_runtime_memory(mapping));
    let mut headers = FxHashSet::default();
    let mut searched = 0;
    let mut page = vec![0; page_size() as usize];
    for start in code().flat_map(|mapping| (mapping.start..mapping.end).step_by(page_size() as usize)) {
        if headers.len() >= MAX_COUNTED || searched >= MAX_SEARCHED_BYTES {
            break;
        }
        // A page in swap is assumed to hold as many methods as the average. A page that was never touched has none.
        if memory.read_exact(start, &mut page).is_none() {
            searched += if memory.page(start) == Page::Absent { page_size() } else { 0 };
            continue;
        }
        for (address, bytes) in (start..).step_by(8).zip(page.as_chunks().0) {
            let pointer = u64::from_ne_bytes(*bytes);
            let is_just_behind = pointer > address && pointer - address < LARGEST_DYNAMIC_METHOD;
            if pointer % 8 == 0 && (is_just_behind || writable.get(pointer).is_some()) {
                headers.insert(pointer);
            }
        }
        searched += page_size();
    }
    let total: u64 = code().map(Mapping::size).sum();
    (headers.len() as u128 * u128::from(total) / u128::from(searched.max(1))) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn methods_count_the_same_whatever_their_size() {
        const HEADERS: u64 = 0x9000_0000;
        let mappings = [
            Mapping { start: 0, end: 1 << 20, executable: true, ..Mapping::default() },
            Mapping { start: HEADERS, end: HEADERS + (1 << 20), writable: true, ..Mapping::default() },
        ];
        for method_bytes in [16, 1024] {
            let word_at = |address: u64| match address / method_bytes {
                1000.. => 0,
                method if address % method_bytes == 8 => HEADERS + 40 * method,
                _ => 0x4855_e589_4890_c35d,
            };
            let code: Vec<u8> = (0..1 << 20).step_by(8).map(word_at).flat_map(u64::to_ne_bytes).collect();
            assert_eq!(count_compiled(&mappings, &&code[..]), 1000);
        }
    }
}
