//! On x86-64 the registers show which call a thread was stopped in, and the kernel can be asked to restart it.

use libc::c_long;

use super::interruptible::FAIL_WHEN_STOPPED;
use crate::arch::{ERESTART_RESTARTBLOCK, ERESTARTNOHAND, NO_SYSCALL, syscall_result};
use crate::ptrace::{self, Registers, Stop};
use crate::seccomp::Filters;
use crate::thread::Thread;

/// Undoes the failure of a call that a stop has interrupted.
#[derive(Default)]
pub(crate) struct SyscallRestarter(());

impl SyscallRestarter {
    pub fn before_stop(&self, _: &Thread) {}

    /// Replaces the call's result with a code that has the kernel restart it, unless a signal handler runs first.
    pub fn after_stop(&self, thread: &Thread, _: Stop) -> Option<()> {
        let registers = ptrace::registers(thread.id).ok()?;
        let has_failed = syscall_result(&registers) == -i64::from(libc::EINTR);
        let must_repeat = has_failed && FAIL_WHEN_STOPPED.contains(&(registers.orig_rax as c_long));
        if !must_repeat && !must_not_resume(thread, &registers) {
            return None;
        }
        ptrace::set_registers(thread.id, &Registers { rax: -ERESTARTNOHAND as u64, ..registers }).ok()
    }
}

/// A timed wait goes on through a system call of its own, for which a filter may kill. It must then begin anew instead.
fn must_not_resume(thread: &Thread, registers: &Registers) -> bool {
    let Registers { rdi, rsi, rdx, r10, r8, r9, rip, orig_rax, .. } = *registers;
    let allows = |filters: Filters| filters.allow(libc::SYS_restart_syscall, [rdi, rsi, rdx, r10, r8, r9], rip);
    orig_rax != NO_SYSCALL
        && syscall_result(registers) == -ERESTART_RESTARTBLOCK
        && !Filters::read(thread).is_ok_and(allows)
}
