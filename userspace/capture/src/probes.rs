//! Attaching uprobes, in the cheapest way that the kernel has.

use std::path::Path;

use libbpf_rs::{Link, UprobeMultiOpts, UprobeOpts};

use crate::calibrate::TrapCosts;
use crate::programs::Capture;
use crate::sites::Site;

/// Copying a stack and unwinding it, in nanoseconds.
pub(crate) const SAMPLE_COST: u32 = 8000;

/// Probes `sites` of `file` in one process.
pub(crate) fn attach(
    capture: &Capture,
    costs: &TrapCosts,
    pid: u32,
    file: &Path,
    sites: &[Site],
) -> libbpf_rs::Result<Vec<Link>> {
    let programs = &capture.skeleton.progs;
    // As `union cookie` in ebpf/allocator.h.
    let cookie = |site: &Site| {
        let cost = if site.emulated { costs.emulated } else { costs.stepped };
        site.signature as u64 | u64::from(site.function) << 16 | u64::from(cost) << 32
    };
    if costs.sessions {
        let offsets = sites.iter().map(|site| site.file_offset as usize).collect();
        let cookies = sites.iter().map(cookie).collect();
        let options = UprobeMultiOpts { offsets, cookies, session: true, ..UprobeMultiOpts::default() };
        return Ok(vec![programs.allocator_session.attach_uprobe_multi_with_opts(pid as i32, file, "", options)?]);
    }
    let mut links = Vec::new();
    for site in sites {
        // The return comes first, so that no call is entered whose return would be missed.
        let returns = site.signature.has_result().then_some((&programs.allocator_return, true));
        for (program, retprobe) in returns.into_iter().chain([(&programs.allocator_entry, false)]) {
            let options = UprobeOpts { cookie: cookie(site), retprobe, ..UprobeOpts::default() };
            links.push(program.attach_uprobe_with_opts(pid as i32, file, site.file_offset as usize, options)?);
        }
    }
    Ok(links)
}

/// Closes links side by side, since each waits tens of milliseconds for the kernel.
pub(crate) fn close_together(links: Vec<Link>) {
    std::thread::scope(|scope| {
        for link in links {
            // Where no thread can be had, the closure is dropped here, and the link with it.
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || drop(link));
        }
    });
}

/// Closes links without waiting for the kernel, which takes the breakpoints out first.
pub(crate) fn close_in_background(links: Vec<Link>) -> Option<std::thread::JoinHandle<()>> {
    std::thread::Builder::new().name("detach".into()).spawn(|| close_together(links)).ok()
}
