//! Attaches uprobes, in the cheapest way that the kernel has.

use std::path::Path;

use libbpf_rs::{Link, UprobeMultiOpts, UprobeOpts};
use memsampler_allocators::probes::Signature;

use crate::programs::Programs;
use crate::sites::{FUNCTION_BITS, Site};

/// What one hit of a probe costs, in nanoseconds.
#[derive(Debug, Clone, Copy, Default)]
pub struct TrapCosts {
    /// Whether the kernel has uprobe sessions, with which a return traps only when it is wanted.
    pub sessions: bool,
    /// On an instruction that the kernel emulates.
    pub emulated: u32,
    /// On an instruction that the kernel single-steps.
    pub stepped: u32,
}

/// Packs what the programs must know of a site, as `union cookie` in ebpf/allocator_sites.h.
fn cookie(site: &Site, cost: u32) -> u64 {
    const COST_UNIT: u32 = 16;
    let signature = site.signature;
    let fields = [
        (signature.kind as u32, 3),
        (signature.block.into(), 3),
        (signature.size.into(), 3),
        (signature.count.into(), 3),
        (signature.is_leaf.into(), 1),
        (signature.may_throw.into(), 1),
        (signature.is_slow_path.into(), 1),
        (site.function.into(), FUNCTION_BITS),
        (cost.div_ceil(COST_UNIT), 15),
        (signature.fixed_size, Signature::FIXED_SIZE_BITS),
    ];
    fields.iter().rev().fold(0, |above, &(value, bits)| above << bits | u64::from(value).min((1 << bits) - 1))
}

/// Probes `sites` of `file` in one process.
pub(crate) fn attach(
    programs: &Programs,
    costs: &TrapCosts,
    pid: u32,
    file: &Path,
    sites: &[Site],
) -> libbpf_rs::Result<Vec<Link>> {
    let programs = &programs.skeleton.progs;
    let cookie = |site: &Site| cookie(site, if site.emulated { costs.emulated } else { costs.stepped });
    let mut links = Vec::new();
    if costs.sessions {
        // Exits are among the sites without a result, and must come before the entries that lead to them.
        for (program, session) in [(&programs.allocator_entry_only, false), (&programs.allocator_session, true)] {
            let chosen = || sites.iter().filter(|site| site.signature.needs_return_probe() == session);
            if chosen().next().is_some() {
                let offsets = chosen().map(|site| site.file_offset as usize).collect();
                let cookies = chosen().map(cookie).collect();
                let options = UprobeMultiOpts { offsets, cookies, session, ..UprobeMultiOpts::default() };
                links.push(program.attach_uprobe_multi_with_opts(pid as i32, file, "", options)?);
            }
        }
        return Ok(links);
    }
    for site in sites {
        // The return comes first, so that no call is entered whose return would be missed.
        let returns = site.signature.needs_return_probe().then_some((&programs.allocator_return, true));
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
            // If no thread can be started, the closure is dropped here, and the link with it.
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || drop(link));
        }
    });
}

/// Closes links without waiting for the kernel, which takes the breakpoints out first.
pub(crate) fn close_in_background(links: Vec<Link>) -> Option<std::thread::JoinHandle<()>> {
    std::thread::Builder::new().name("detach".into()).spawn(|| close_together(links)).ok()
}
