//! Restarts a system call that a ptrace stop has made fail with `EINTR`, so that the target does not notice the stop.

mod interruptible;
#[cfg_attr(target_arch = "x86_64", path = "restart/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "restart/aarch64.rs")]
mod native;

pub(crate) use native::SyscallRestarter;
