//! Where within a mapping its lazily freed pages (`MADV_FREE`) lie.
//!
//! `smaps` gives only each mapping's total, and the kernel merges mappings of different owners. The flags of some of
//! the pages show whose they are.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use memsampler_facts::AddrRange;
use memsampler_process::{Mapping, Process, page_size};
use memsampler_runtimes::api::resident_memory::runs_within;

use crate::pagemap;

/// This many pages are sampled in the whole process. Each costs two system calls.
const MAX_SAMPLES: u64 = 4096;

/// Finds the resident runs that look lazily freed, in order. If page flags cannot be read, all resident pages of a
/// mapping with any lazily freed ones are returned.
///
/// A page that was written to again keeps its flags for a while, so the runs can exceed the total in `smaps`.
pub(crate) fn locate(process: &Process, mappings: &[Mapping], resident: &[AddrRange]) -> io::Result<Vec<AddrRange>> {
    let affected = || mappings.iter().filter(|mapping| mapping.usage.lazy_free > 0);
    let bytes: u64 = affected().map(|mapping| mapping.usage.resident).sum();
    if bytes == 0 {
        return Ok(Vec::new());
    }
    let stride = bytes.div_ceil(MAX_SAMPLES).next_multiple_of(page_size());
    let pagemap = process.open_proc("pagemap")?;
    let flags = File::open("/proc/kpageflags").ok();
    let looks_lazy = |page| is_lazy(flags.as_ref()?, pagemap::frame_of(&pagemap, page)?);

    let mut located = Vec::new();
    let mut since_sample = stride;
    let mut last_was_lazy = true;
    for run in affected().flat_map(|mapping| runs_within(resident, mapping.start..mapping.end)) {
        for start in run.clone().step_by(stride as usize) {
            let piece = start..run.end.min(start + stride);
            if since_sample >= stride {
                last_was_lazy = looks_lazy(start).unwrap_or(true);
                since_sample = 0;
            }
            since_sample += piece.end - piece.start;
            located.extend(last_was_lazy.then_some(piece));
        }
    }
    Ok(located)
}

/// `MADV_FREE` clears the flag which says that a page is backed by swap.
fn is_lazy(flags: &File, frame: u64) -> Option<bool> {
    const KPF_SWAPBACKED: u64 = 1 << 14;
    let mut bytes = [0; 8];
    flags.read_exact_at(&mut bytes, frame * 8).ok()?;
    Some(u64::from_ne_bytes(bytes) & KPF_SWAPBACKED == 0)
}
