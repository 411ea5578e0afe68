//! The tracepoints that all followed processes share.

use std::sync::Mutex;

use anyhow::{Result, anyhow};
use libbpf_rs::{Link, MapCore, MapFlags, ProgramMut};
use memsampler_process::{lock, now};

use crate::programs::Programs;
use crate::{calibrate, probes};

#[derive(Default)]
pub(crate) struct Hooks(Mutex<Links>);

#[derive(Default)]
struct Links {
    /// The hooks on fork, exec and exit, which cost too little to need a budget.
    lifecycle: Vec<Link>,
    /// The hooks on system calls. They are detached while the budget keeps them off, because even a hook that does
    /// nothing slows every system call.
    syscalls: Vec<Link>,
    /// The nanoseconds that these add to any system call.
    syscall_cost: u64,
}

impl Drop for Links {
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

impl Hooks {
    /// Attaches all the hooks, the first time that it is called.
    pub(crate) fn attach_once(&self, programs: &Programs) -> Result<()> {
        let mut links = lock(&self.0);
        if links.lifecycle.is_empty() {
            let progs = &programs.skeleton.progs;
            let lifecycle = attach(&[&progs.exited, &progs.executed, &progs.forked])?;
            let bare_cost = calibrate::time_syscall();
            links.syscalls = attach_syscall_hooks(programs)?;
            links.syscall_cost = calibrate::time_syscall().saturating_sub(bare_cost);
            links.lifecycle = lifecycle;
        }
        Ok(())
    }

    /// Puts the hooks on system calls back, or takes them off. Says whether they are on now.
    pub(crate) fn set_syscall_hooks(&self, programs: &Programs, is_wanted: bool) -> bool {
        let mut links = lock(&self.0);
        if !is_wanted {
            links.syscalls.clear();
        } else if links.syscalls.is_empty() && !links.lifecycle.is_empty() {
            links.syscalls = attach_syscall_hooks(programs).unwrap_or_default();
        }
        !links.syscalls.is_empty()
    }

    pub(crate) fn syscall_cost(&self) -> u64 {
        lock(&self.0).syscall_cost
    }
}

/// The exit comes first, so that no call is entered whose exit would be missed.
fn attach_syscall_hooks(programs: &Programs) -> Result<Vec<Link>> {
    programs.skeleton.maps.hooked_since.update(&[0; 4], &now().to_ne_bytes(), MapFlags::ANY)?;
    let progs = &programs.skeleton.progs;
    let entry = if programs.has_lock_hook { &progs.enter_by_lock } else { &progs.enter_syscall };
    attach(&[&progs.exit_syscall, entry])
}
