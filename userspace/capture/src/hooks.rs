//! The tracepoints that all followed processes share.

use anyhow::{Result, anyhow};
use libbpf_rs::{Link, MapCore, MapFlags, ProgramMut};
use memsampler_process::{lock, now};

use crate::programs::Capture;
use crate::{calibrate, probes};

#[derive(Default)]
pub(crate) struct Hooks {
    /// Fork, exec and exit, which cost too little to need a budget.
    lifecycle: Vec<Link>,
    /// Empty while the budget keeps them off. A hook that does nothing would still slow every system call.
    syscalls: Vec<Link>,
    /// The nanoseconds that these add to any system call.
    pub(crate) syscall_cost: u64,
}

impl Drop for Hooks {
    fn drop(&mut self) {
        probes::close_together(self.lifecycle.drain(..).chain(self.syscalls.drain(..)).collect());
    }
}

fn attach(programs: &[&ProgramMut<'_>]) -> Result<Vec<Link>> {
    let links: Result<_, _> = programs.iter().map(|program| program.attach()).collect();
    links.map_err(|error| {
        anyhow!("cannot attach to the kernel's tracepoints ({error}); it needs CONFIG_FTRACE_SYSCALLS=y")
    })
}

impl Capture {
    /// Attaches all the hooks, the first time that it is called.
    pub(crate) fn hook(&self) -> Result<()> {
        let mut hooks = lock(&self.hooks);
        if hooks.lifecycle.is_empty() {
            let programs = &self.skeleton.progs;
            let lifecycle = attach(&[&programs.exited, &programs.executed, &programs.forked])?;
            let bare_cost = calibrate::time_syscall();
            hooks.syscalls = self.attach_syscall_hooks()?;
            hooks.syscall_cost = calibrate::time_syscall().saturating_sub(bare_cost);
            hooks.lifecycle = lifecycle;
        }
        Ok(())
    }

    /// Puts the hooks on system calls back, or takes them off. Says whether they are on now.
    pub(crate) fn set_syscall_hooks(&self, is_wanted: bool) -> bool {
        let mut hooks = lock(&self.hooks);
        if !is_wanted {
            hooks.syscalls.clear();
        } else if hooks.syscalls.is_empty() && !hooks.lifecycle.is_empty() {
            hooks.syscalls = self.attach_syscall_hooks().unwrap_or_default();
        }
        !hooks.syscalls.is_empty()
    }

    /// The exit comes first, so that no call is entered whose exit would be missed.
    fn attach_syscall_hooks(&self) -> Result<Vec<Link>> {
        self.skeleton.maps.hooked_since.update(&[0; 4], &now().to_ne_bytes(), MapFlags::ANY)?;
        let programs = &self.skeleton.progs;
        let entry = if self.has_lock_hook { &programs.enter_by_lock } else { &programs.enter_syscall };
        attach(&[&programs.exit_syscall, entry])
    }
}
