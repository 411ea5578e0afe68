//! Undoes the failure of a call that a stop has interrupted.
//!
//! By the time of the stop the call's result has replaced its first argument, and the registers look just as they do after
//! a signal handler has returned to such a failure. So a call is made again only if the thread was seen in it beforehand.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Mutex;

use super::interruptible::FAIL_WHEN_STOPPED;
use crate::arch::{NO_SYSCALL, NT_ARM_SYSTEM_CALL, NUMBER_REGISTER, SYSCALL, syscall_result};
use crate::ptrace::{self, Stop};
use crate::thread::Thread;

/// Calls that a thread makes with the same first argument whenever all else is the same.
const WAITS: [libc::c_long; 4] =
    [libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2, libc::SYS_io_getevents, libc::SYS_rt_sigtimedwait];
const MAX_THREADS: usize = 16_384;
/// The call in which each thread was last seen. After one stop it may still be on its way back in when the next comes.
static LAST_SEEN: Mutex<BTreeMap<u32, Call>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq, Eq)]
struct Call {
    number: libc::c_long,
    /// The six arguments, the stack pointer and the program counter.
    words: [u64; 8],
}

impl Call {
    fn current(thread: &Thread) -> Option<Self> {
        let text = thread.process.read_proc(&format!("task/{}/syscall", thread.id)).ok()?;
        let (number, words) = text.split_once(' ')?;
        let words = words.split_whitespace().map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        Some(Self { number: number.parse().ok()?, words: words.collect::<Option<Vec<_>>>()?.try_into().ok()? })
    }
}

#[derive(Default)]
pub(crate) struct SyscallRestarter(Cell<Option<Call>>);

impl SyscallRestarter {
    pub fn before_stop(&self, thread: &Thread) {
        let current = Call::current(thread).filter(|call| FAIL_WHEN_STOPPED.contains(&call.number));
        let mut last_seen = memsampler_process::lock(&LAST_SEEN);
        if last_seen.len() >= MAX_THREADS {
            last_seen.clear();
        }
        last_seen.extend(current.map(|call| (thread.id, call)));
        self.0.set(last_seen.get(&thread.id).copied());
    }

    pub fn after_stop(&self, thread: &Thread, stop: Stop) -> Option<()> {
        let before = self.0.take().filter(|_| stop == Stop::Paused)?;
        let mut registers = ptrace::registers(thread.id).ok()?;
        let has_failed = syscall_result(&registers) == -i64::from(libc::EINTR);
        (has_failed && registers.regs[NUMBER_REGISTER] == before.number as u64 && !has_handler_due(thread)?)
            .then_some(())?;
        // The kernel still has the first argument, and shows it while it believes the thread to be in a call.
        ptrace::write_set(thread.id, NT_ARM_SYSTEM_CALL, &(before.number as i32)).ok()?;
        let failed = Call::current(thread);
        ptrace::write_set(thread.id, NT_ARM_SYSTEM_CALL, &NO_SYSCALL).ok()?;
        // Later kernels put the result there too. Then only a wait is made again, never a transfer on a guessed descriptor.
        let mut unconfirmed = before;
        unconfirmed.words[0] = registers.regs[0];
        (failed == Some(before) || (failed == Some(unconfirmed) && WAITS.contains(&before.number))).then_some(())?;
        registers.regs[0] = before.words[0];
        registers.pc = registers.pc.wrapping_sub(SYSCALL.len() as u64);
        ptrace::set_registers(thread.id, &registers).ok()
    }
}

/// A signal that has a handler would have made the call fail anyway.
fn has_handler_due(thread: &Thread) -> Option<bool> {
    let signals = |key| u64::from_str_radix(&thread.status(key)?, 16).ok();
    Some((signals("SigPnd")? | signals("ShdPnd")?) & !signals("SigBlk")? & signals("SigCgt")? != 0)
}
