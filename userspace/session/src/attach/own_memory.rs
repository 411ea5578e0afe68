//! memsampler's own memory counts against the target's limit where the two share one, as in a container's shell.

use anyhow::{Result, ensure};
use memsampler_facts::units::size;
use memsampler_process::{Headroom, Process};

/// For a census, and for a look at one thread's stack.
pub(crate) const FOR_A_CENSUS: u64 = 8 << 20;

/// Fails if taking `needed` more bytes could get `process` killed.
pub(crate) fn check(process: &Process, needed: u64, remedy: &str) -> Result<()> {
    let headroom = Headroom::shared_with(process);
    ensure!(
        needed <= headroom.spare(),
        "memsampler needs about {} and shares a limit with process {}, but {headroom}; {remedy}",
        size(needed),
        process.pid()
    );
    Ok(())
}
