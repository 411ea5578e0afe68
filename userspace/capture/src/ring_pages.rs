//! libbpf maps the ring twice in a row, so that a record may wrap around, and the kernel counts both in our RSS.
#![expect(unsafe_code, reason = "it replaces a part of a mapping that libbpf owns")]

use memsampler_process::{Process, page_size};

/// This exceeds the largest record, so nothing beyond it in the second copy is ever read.
const WRAP_BYTES: u64 = 256 << 10;

/// Unmaps the part of the second copy that no record reaches. This only lowers the RSS that tools report for
/// memsampler.
pub(crate) fn trim(ring_bytes: u64) -> Option<()> {
    let mappings = Process::open(std::process::id()).ok()?.maps().ok()?;
    let is_ring = |size| size == page_size() + 2 * ring_bytes;
    let ring = mappings.iter().find(|mapping| mapping.name == "anon_inode:bpf-map" && is_ring(mapping.size()))?;
    let unused = ring_bytes.checked_sub(WRAP_BYTES)?;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
    // SAFETY: nothing reads this range, and it stays reserved, so libbpf's munmap of the whole hits nothing else.
    unsafe { libc::mmap((ring.end - unused) as *mut _, unused as usize, libc::PROT_NONE, flags, -1, 0) };
    Some(())
}
