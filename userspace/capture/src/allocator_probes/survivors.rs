//! Notes what the blocks look like that have outlived a burst, while their frees are still being watched for.

use memsampler_facts::Fingerprint;
use memsampler_process::TargetMemory;

use crate::target_entry::TargetEntry;

/// The probes on free stay on meanwhile. Further blocks get their fingerprints a little later.
const MAX_BLOCKS: usize = 1024;

/// The address and the fingerprint of each live block that was sampled from `since` on.
pub(super) fn fingerprints(entry: &TargetEntry, since: u64) -> Vec<(u64, Fingerprint)> {
    let Ok(memory) = entry.process.memory() else { return Vec::new() };
    let blocks = entry.capture.programs.blocks();
    let new = blocks.filter(|block| block.pid == entry.process.pid() && block.sampled_at >= since);
    new.take(MAX_BLOCKS).map(|block| (block.address, memory.fingerprint(block.address))).collect()
}
