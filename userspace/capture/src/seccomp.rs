//! Whether a return probe would kill the target.
//!
//! From Linux 6.11 the return trampoline on x86-64 makes a system call of its own. Until a later fix, seccomp filters
//! saw that call, and most kill or fail what they do not know. The fix was backported, so versions do not tell.
#![expect(unsafe_code, reason = "the test needs a child that filters its own system calls")]

use std::sync::LazyLock;

use memsampler_process::is_disabled;

const SYS_URETPROBE: libc::c_long = 335;

/// Whether seccomp sees the return of a probed function on this kernel. Any thread can install a filter at any time, so
/// return probes are then used on no process at all.
pub(crate) fn filters_return_probes() -> bool {
    static IS_FILTERED: LazyLock<bool> = LazyLock::new(|| {
        // A filter on memsampler itself, as in a container, may pass the call off as missing.
        let may_be_missing = crate::kernel::kernel_version() < [6, 11];
        is_disabled("return-probes")
            || (cfg!(target_arch = "x86_64") && exists_and_is_filtered(SYS_URETPROBE, may_be_missing))
    });
    *IS_FILTERED
}

/// Makes the call in a child, before and after installing a filter against it. When in doubt, the answer is yes.
fn exists_and_is_filtered(number: libc::c_long, may_be_missing: bool) -> bool {
    const HARMLESS: i32 = 0;
    const FILTER_ERRNO: i32 = libc::EDOM;
    // The real call, made from anywhere but the trampoline, raises SIGILL or fails.
    extern "C" fn ignore(_: libc::c_int) {}

    let instruction = |code: u32, jump_if_not, k| libc::sock_filter { code: code as u16, jt: 0, jf: jump_if_not, k };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, number as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | FILTER_ERRNO as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let mut status = 0;
    // SAFETY: the child makes only async-signal-safe calls, on memory prepared before the fork, and never returns.
    let waited = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::signal(libc::SIGILL, ignore as extern "C" fn(libc::c_int) as libc::sighandler_t);
            let fails_with = |errno| libc::syscall(number) == -1 && *libc::__errno_location() == errno;
            if may_be_missing && fails_with(libc::ENOSYS) {
                libc::_exit(HARMLESS);
            }
            let installed = libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
                && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) == 0;
            libc::_exit(if installed && !fails_with(FILTER_ERRNO) { HARMLESS } else { 1 });
        }
        child > 0 && libc::waitpid(child, &raw mut status, 0) == child
    };
    !(waited && libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == HARMLESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_a_filtered_call_from_a_missing_one() {
        assert!(exists_and_is_filtered(libc::SYS_getppid, true));
        assert!(!exists_and_is_filtered(9999, true));
        assert!(exists_and_is_filtered(9999, false));
    }
}
