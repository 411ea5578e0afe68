//! Gives the memory that a look needed back to the host. glibc would keep it, in the arena of each look's thread.
#![expect(unsafe_code, reason = "glibc's controls for malloc have no safe wrapper")]

/// Larger blocks get a mapping of their own. Left to itself, glibc raises this limit to the largest block that is freed.
const MMAP_THRESHOLD: libc::c_int = 1 << 20;

/// Runs `work`, and then releases what it has freed.
pub(crate) fn released_after<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: mallopt takes no pointer, and locks what it changes.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, MMAP_THRESHOLD);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * MMAP_THRESHOLD);
    }
    let result = work();
    // SAFETY: malloc_trim takes no pointer, and locks each arena.
    unsafe {
        libc::malloc_trim(0);
    }
    result
}
