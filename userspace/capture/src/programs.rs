//! Loads the eBPF programs, and reads and writes the maps that all followed processes share.

use std::collections::HashSet;
use std::mem::MaybeUninit;

use anyhow::{Context, Result, anyhow};
use bytemuck::Zeroable;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapCore, MapFlags, PrintLevel, ProgramInput};
use memsampler_process::is_disabled;
use rustix::process::Resource;

use crate::capacity::Capacity;
use crate::host;
use crate::kernel::KernelFeatures;
use crate::wire::{Meter, SharedState};

#[allow(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks, clippy::unwrap_used, reason = "generated")]
pub(crate) mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/memsampler.skel.rs"));
}

/// On arm64 a watchpoint fires before the write, and some kernels do not step over it for an eBPF program.
pub(crate) const HAS_WATCHPOINTS: bool = cfg!(target_arch = "x86_64");

/// The loaded programs and their maps.
pub(crate) struct Programs {
    pub(crate) skeleton: skeleton::MemsamplerSkel<'static>,
    /// Whether the kernel accepted the programs for uprobe sessions.
    pub(crate) has_session_program: bool,
    /// Whether mapping calls are seen by the address space's lock, so that other system calls meet no hook.
    pub(crate) has_lock_hook: bool,
}

/// An entry in the table of sampled blocks.
pub(crate) struct WatchedBlock {
    pub(crate) pid: u32,
    pub(crate) address: u64,
    pub(crate) sampled_at: u64,
}

pub(crate) fn silence_libbpf() {
    let debug = std::env::var_os("MEMSAMPLER_DEBUG").is_some();
    libbpf_rs::set_print(debug.then_some((PrintLevel::Info, |_, message| eprint!("{message}"))));
}

impl Programs {
    pub(crate) fn load(capacity: Capacity) -> Result<Self> {
        host::check_privileges()?;
        host::check_btf()?;
        silence_libbpf();
        // Each probe, each file of code and each processor takes a descriptor.
        let mut files = rustix::process::getrlimit(Resource::Nofile);
        files.current = files.maximum;
        rustix::process::setrlimit(Resource::Nofile, files).context("cannot raise the limit on open files")?;

        let features = KernelFeatures::read();
        let has_lock_hook = features.has_cheap_lock_tracepoint && !is_disabled("lock-hook");
        let has_sessions = !is_disabled("uprobe-sessions");
        let load = |has_sessions, has_lock_hook| Self::load_programs(capacity, features, has_sessions, has_lock_hook);
        // A kernel may refuse what it seems to have, so each newer feature is tried before it is relied on.
        let loaded = has_lock_hook.then(|| load(has_sessions, true).ok()).flatten();
        let loaded = loaded.or_else(|| has_sessions.then(|| load(true, false).ok()).flatten());
        loaded.map_or_else(|| load(false, false), Ok).map_err(|error| match error.kind() {
            libbpf_rs::ErrorKind::PermissionDenied => anyhow!(
                "the kernel refused the eBPF programs; lift any lockdown or seccomp profile (MEMSAMPLER_DEBUG=1 says more)"
            ),
            _ => anyhow!("cannot load the eBPF programs ({error}); Linux 5.15 is needed (MEMSAMPLER_DEBUG=1 says more)"),
        })
    }

    fn load_programs(
        capacity: Capacity,
        features: KernelFeatures,
        has_session_program: bool,
        has_lock_hook: bool,
    ) -> libbpf_rs::Result<Self> {
        const BPF_F_NO_PREALLOC: u32 = 1;
        // The skeleton borrows this one pointer's worth of storage for as long as it lives.
        let storage = Box::leak(Box::new(MaybeUninit::uninit()));
        let mut open = skeleton::MemsamplerSkelBuilder::default().open(storage)?;
        let sizes = capacity.table_sizes(!features.has_bpf_allocator);
        open.maps.ring.set_max_entries(sizes.ring_bytes)?;
        open.maps.blocks.set_max_entries(sizes.blocks)?;
        open.maps.threads.set_max_entries(sizes.threads)?;
        open.maps.targets.set_max_entries(sizes.processes)?;
        open.maps.frame_recipes.set_max_entries(2 * sizes.processes)?;
        open.maps.meters.set_max_entries(sizes.processes.max(open.maps.meters.max_entries()))?;
        if features.has_bpf_allocator {
            open.maps.blocks.set_map_flags(BPF_F_NO_PREALLOC)?;
        }
        if let Some(constants) = &mut open.maps.rodata_data {
            constants.shares_ring = capacity == Capacity::Shared;
            constants.holds_descendants = capacity == Capacity::Descendants;
            constants.own_pid = std::process::id();
            constants.page_shift = memsampler_process::page_size().ilog2();
            constants.reserved_threads = sizes.reserved_threads.into();
            constants.max_own_threads = sizes.max_own_threads.into();
            constants.max_common_threads = sizes.max_common_threads.into();
        }
        open.progs.allocator_session.set_autoload(has_session_program);
        open.progs.allocator_entry_only.set_autoload(has_session_program);
        open.progs.counter_written.set_autoload(HAS_WATCHPOINTS);
        open.progs.enter_by_lock.set_autoload(has_lock_hook);
        open.progs.found_gap.set_autoload(has_lock_hook);
        open.progs.exit_by_lock.set_autoload(has_lock_hook);
        open.progs.discard_by_pages.set_autoload(has_lock_hook);
        open.progs.enter_syscall.set_autoload(!has_lock_hook);
        open.progs.exit_syscall.set_autoload(!has_lock_hook);
        let skeleton = open.load()?;
        skeleton.progs.learn_namespace.test_run(ProgramInput::default())?;
        Ok(Self { skeleton, has_session_program, has_lock_hook })
    }

    pub(crate) fn shared_state(&self) -> SharedState {
        let mut state = SharedState::zeroed();
        // An array's entry is always there.
        let _ = self.skeleton.maps.shared.lookup_into(&[0; 4], bytemuck::bytes_of_mut(&mut state), MapFlags::ANY);
        state
    }

    /// The meter of each followed process, by pid.
    pub(crate) fn meters(&self) -> impl Iterator<Item = (u32, Meter)> {
        let map = &self.skeleton.maps.meters;
        let entries = map.lookup_batch(64, MapFlags::ANY, MapFlags::ANY).into_iter().flatten();
        entries.filter_map(|(pid, meter)| {
            bytemuck::try_pod_read_unaligned(&pid).ok().zip(bytemuck::try_pod_read_unaligned(&meter).ok())
        })
    }

    /// What the hooks on system calls have cost the processes that are not followed, in nanoseconds on each processor.
    pub(crate) fn bystander_costs(&self) -> Vec<u64> {
        let costs = self.skeleton.maps.bystander_costs.lookup_percpu(&[0; 4], MapFlags::ANY).ok().flatten();
        costs.iter().flatten().filter_map(|cost| bytemuck::try_pod_read_unaligned(cost).ok()).collect()
    }

    /// The blocks whose frees are watched for.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = WatchedBlock> {
        let entries =
            self.skeleton.maps.blocks.lookup_batch(1 << 12, MapFlags::ANY, MapFlags::ANY).into_iter().flatten();
        entries.filter_map(|(key, value)| {
            let [pid, address] = bytemuck::try_pod_read_unaligned::<[u64; 2]>(&key).ok()?;
            Some(WatchedBlock { pid: pid as u32, address, sampled_at: bytemuck::try_pod_read_unaligned(&value).ok()? })
        })
    }

    /// Stops watching for the frees of all other processes' blocks.
    pub(crate) fn keep_blocks_of(&self, pids: &HashSet<u32>) {
        for block in self.blocks().filter(|block| !pids.contains(&block.pid)) {
            self.forget_blocks(block.pid, std::iter::once(block.address), u64::MAX);
        }
    }

    /// Stops watching for the frees of these blocks, unless one was sampled after `sampled_until`.
    pub(crate) fn forget_blocks(&self, pid: u32, addresses: impl Iterator<Item = u64>, sampled_until: u64) {
        let blocks = &self.skeleton.maps.blocks;
        for key in addresses.map(|address| [u64::from(pid), address]) {
            let key = bytemuck::bytes_of(&key);
            let mut sampled = 0u64;
            let found = blocks.lookup_into(key, bytemuck::bytes_of_mut(&mut sampled), MapFlags::ANY);
            if found.unwrap_or(false) && sampled <= sampled_until {
                let _ = blocks.delete(key);
            }
        }
    }
}
