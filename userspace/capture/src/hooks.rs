//! The tracepoints and perf events that all followed processes share.

use std::os::fd::AsFd;
use std::sync::Mutex;

use anyhow::{Result, anyhow, bail};
use libbpf_rs::{Link, MapCore, MapFlags, ProgramMut};
use memsampler_process::{lock, now};

use crate::perf::{PerfEvents, Source};
use crate::programs::Programs;
use crate::wire::SyscallHooks;
use crate::{calibrate, probes};

/// Nanoseconds for a mapping call without its stack: its hooks, the record, and its way through the model.
const MEMORY_CALL_COST: u64 = 1500;

#[derive(Default)]
pub(crate) struct Hooks(Mutex<Links>);

#[derive(Default)]
struct Links {
    /// The hooks on fork, exec and exit, which cost too little to need a budget.
    lifecycle: Vec<Link>,
    /// The hooks on mapping calls. They are detached while the budget keeps them off, because even a hook that does
    /// nothing has a cost.
    syscalls: Vec<Link>,
    /// The nanoseconds that these add to any system call.
    syscall_cost: u64,
    faults: Option<PerfEvents>,
    are_faults_off: bool,
    cpu_clock: Option<PerfEvents>,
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
    /// Attaches all the tracepoints, the first time that it is called.
    pub(crate) fn attach_once(&self, programs: &Programs) -> Result<()> {
        let mut links = lock(&self.0);
        if links.lifecycle.is_empty() {
            let progs = &programs.skeleton.progs;
            let lifecycle = attach(&[&progs.exited, &progs.executed, &progs.forked])?;
            let bare_cost = calibrate::time_syscall();
            links.syscalls = attach_syscall_hooks(programs, 0)?;
            links.syscall_cost = calibrate::time_syscall().saturating_sub(bare_cost);
            configure_syscall_hooks(programs, 0, links.syscall_cost)?;
            links.lifecycle = lifecycle;
        }
        Ok(())
    }

    /// Opens the perf events of `source`, the first time that it is called for it.
    pub(crate) fn open_once(&self, programs: &Programs, source: Source) -> Result<()> {
        let mut links = lock(&self.0);
        let progs = &programs.skeleton.progs;
        let (events, program) = match source {
            Source::PageFaults => (&mut links.faults, &progs.page_fault),
            Source::CpuClock => (&mut links.cpu_clock, &progs.cpu_clock),
            Source::Writes(_) => bail!("a watchpoint is not shared"),
        };
        if events.is_none() {
            *events = Some(PerfEvents::open(source, program.as_fd())?);
        }
        Ok(())
    }

    /// Puts the hooks on system calls back, or takes them off. Says whether they are on now.
    pub(crate) fn set_syscall_hooks(&self, programs: &Programs, is_wanted: bool) -> bool {
        let mut links = lock(&self.0);
        if !is_wanted {
            links.syscalls.clear();
        } else if links.syscalls.is_empty() && !links.lifecycle.is_empty() {
            links.syscalls = attach_syscall_hooks(programs, links.syscall_cost).unwrap_or_default();
        }
        !links.syscalls.is_empty()
    }

    /// Switches the perf events for page faults on or off.
    pub(crate) fn set_fault_events(&self, is_wanted: bool) {
        let mut links = lock(&self.0);
        if let Some(events) = links.faults.as_ref().filter(|_| links.are_faults_off == is_wanted) {
            events.set_enabled(is_wanted);
            links.are_faults_off = !is_wanted;
        }
    }
}

/// A call that was entered before `since` is forgotten.
fn configure_syscall_hooks(programs: &Programs, since: u64, other_call_cost: u64) -> Result<()> {
    let settings = SyscallHooks { since, memory_call_cost: MEMORY_CALL_COST + other_call_cost, other_call_cost };
    Ok(programs.skeleton.maps.syscall_hooks.update(&[0; 4], bytemuck::bytes_of(&settings), MapFlags::ANY)?)
}

/// The exit comes first, so that no call is entered whose exit would be missed.
fn attach_syscall_hooks(programs: &Programs, other_call_cost: u64) -> Result<Vec<Link>> {
    let progs = &programs.skeleton.progs;
    configure_syscall_hooks(programs, now(), other_call_cost)?;
    if programs.has_lock_hook {
        attach(&[&progs.exit_by_lock, &progs.found_gap, &progs.discard_by_pages, &progs.enter_by_lock])
    } else {
        attach(&[&progs.exit_syscall, &progs.enter_syscall])
    }
}
