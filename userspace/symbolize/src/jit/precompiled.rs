//! Where the functions of a ReadyToRun file begin. The runtime gives no size for one that is first used after the attach.

use std::fs::File;

use memsampler_process::Binary;
use object::ReadRef;
use object::pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION;
use object::read::pe::PeFile64;

/// The largest framework library has about 60,000.
const MAX_FUNCTIONS: u32 = 4 << 20;
/// An entry has 32-bit addresses for the function's start, on x86-64 its end, and its unwind data. The target has
/// memsampler's own architecture.
const ENTRY_BYTES: usize = if cfg!(target_arch = "x86_64") { 12 } else { 8 };

pub(crate) struct FunctionTable {
    /// File offsets, in order.
    starts: Vec<u32>,
}

impl FunctionTable {
    pub(crate) fn read(file: &File) -> Option<Self> {
        let cache = Binary::new(file);
        let pe = PeFile64::parse(&cache).ok()?;
        let sections = pe.section_table();
        let (offset, size) = pe.data_directory(IMAGE_DIRECTORY_ENTRY_EXCEPTION)?.file_range(&sections).ok()?;
        let entries = cache.read_bytes_at(offset.into(), size.min(MAX_FUNCTIONS * ENTRY_BYTES as u32).into()).ok()?;
        let addresses = entries.chunks_exact(ENTRY_BYTES).filter_map(|entry| entry.first_chunk().copied());
        let offsets = addresses.filter_map(|address| sections.pe_file_range_at(u32::from_le_bytes(address)));
        let mut starts: Vec<u32> = offsets.map(|(offset, _)| offset).collect();
        starts.sort_unstable();
        Some(Self { starts })
    }

    /// Whether `offset` lies in the function that begins at `start`.
    pub(crate) fn same_function(&self, start: u64, offset: u64) -> bool {
        let begun = self.starts.partition_point(|&begin| u64::from(begin) <= offset);
        self.starts[..begun].last().is_some_and(|&begin| u64::from(begin) == start)
    }
}
