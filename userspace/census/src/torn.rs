//! Whether much of a process's memory moved while a census read it, as a large block does under realloc.
//!
//! The kernel lists a few mappings at a time, so such a block can be missed, counted twice, or gone before its header is read.

use memsampler_process::{Process, keyed_number, page_size};

use crate::pagemap;
use crate::reading::Reading;

/// A part of the resident memory, and a size, below which a change is not worth another census.
const PARTS: u64 = 8;
const LEAST: u64 = 2 << 20;

pub(crate) fn is_torn(process: &Process, reading: &Reading) -> bool {
    let listed = reading.rss();
    let runs = &reading.survey.resident;
    let much = LEAST.max(listed / PARTS);
    let counted = keyed_number(&process.read_proc("status").unwrap_or_default(), "VmRSS").unwrap_or(listed);
    let found: u64 = runs.iter().map(|run| run.end - run.start).sum();
    let large = runs.iter().filter(|run| run.end - run.start >= much);
    let mut middles = large.map(|run| run.start.midpoint(run.end) & !(page_size() - 1));
    // The kernel's own count lags by some pages for each processor.
    let lag = 64 * page_size() * u64::from(reading.ledger.processors);
    listed.abs_diff(counted) >= much + lag
        || listed.saturating_sub(found) >= much
        || middles.any(|page| pagemap::is_absent(process, page))
}
