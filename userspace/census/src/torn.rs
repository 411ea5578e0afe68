//! Whether much of a process's memory moved while a census read it, as a large block does under realloc.
//!
//! The kernel lists a few mappings at a time, so such a block can be missed, counted twice, or gone before its header
//! is read.

use memsampler_process::{Process, page_size};

use crate::pagemap;
use crate::reading::Reading;

/// A change is worth another census only if it is at least the resident size divided by this.
const CHANGE_DIVISOR: u64 = 8;
/// A change below this size is never worth another census.
const MIN_CHANGE: u64 = 2 << 20;

pub(crate) fn is_torn(process: &Process, reading: &Reading) -> bool {
    let listed = reading.rss();
    let runs = &reading.scan.resident;
    let threshold = MIN_CHANGE.max(listed / CHANGE_DIVISOR);
    let counted = process.status().ok().and_then(|status| status.rss).unwrap_or(listed);
    let found: u64 = runs.iter().map(|run| run.end - run.start).sum();
    let large = runs.iter().filter(|run| run.end - run.start >= threshold);
    let mut middles = large.map(|run| run.start.midpoint(run.end) & !(page_size() - 1));
    // The kernel's own count lags by some pages for each processor.
    let lag = 64 * page_size() * u64::from(reading.ledger.processors);
    listed.abs_diff(counted) >= threshold + lag
        || listed.saturating_sub(found) >= threshold
        || middles.any(|page| pagemap::is_absent(process, page))
}
