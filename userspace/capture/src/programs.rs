//! Loading the programs, and reading their ring.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytemuck::Zeroable;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapCore, MapFlags, PrintLevel, ProgramInput, RingBuffer, RingBufferBuilder};
use memsampler_process::is_disabled;
use rustix::event::{PollFd, PollFlags};
use rustix::process::Resource;

use crate::calibrate::{self, TrapCosts};
use crate::capacity::Capacity;
use crate::decode::{Decoder, Event};
use crate::hooks::Hooks;
use crate::inherited::InheritedBreakpoints;
use crate::kernel::KernelFeatures;
use crate::overhead::Overhead;
use crate::wire::SharedState;
use crate::{host, ring_pages};

#[allow(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks, clippy::unwrap_used, reason = "generated")]
pub(crate) mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/memsampler.skel.rs"));
}

/// The loaded programs.
pub struct Capture {
    pub(crate) skeleton: skeleton::MemsamplerSkel<'static>,
    pub(crate) capacity: Capacity,
    has_session_program: bool,
    /// Whether calls are entered through the address space's lock, so that only one hook runs on every system call.
    pub has_lock_hook: bool,
    costs: OnceLock<TrapCosts>,
    pub(crate) hooks: Mutex<Hooks>,
    pub(crate) overhead: Overhead,
    pub(crate) breakpoints: InheritedBreakpoints,
}

pub(crate) fn silence_libbpf() {
    let debug = std::env::var_os("MEMSAMPLER_DEBUG").is_some();
    libbpf_rs::set_print(debug.then_some((PrintLevel::Info, |_, message| eprint!("{message}"))));
}

impl Capture {
    /// Loads the programs, and hooks nothing yet.
    pub fn load(capacity: Capacity) -> Result<Self> {
        host::check_privileges()?;
        host::check_btf()?;
        silence_libbpf();
        // Each thread of a target takes a descriptor or two.
        let mut files = rustix::process::getrlimit(Resource::Nofile);
        files.current = files.maximum;
        rustix::process::setrlimit(Resource::Nofile, files).context("cannot raise the limit on open files")?;

        let features = KernelFeatures::read();
        let load = |has_session_program| Self::load_programs(capacity, features, has_session_program);
        let loaded = if is_disabled("uprobe-sessions") { None } else { load(true).ok() };
        loaded.map_or_else(|| load(false), Ok).map_err(|error| match error.kind() {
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
        if features.has_bpf_allocator {
            open.maps.blocks.set_map_flags(BPF_F_NO_PREALLOC)?;
        }
        if capacity != Capacity::Descendants {
            open.maps.descendants.set_max_entries(1)?;
        }
        if let Some(constants) = &mut open.maps.rodata_data {
            constants.shares_ring = capacity == Capacity::Shared;
            constants.tracks_descendants = capacity == Capacity::Descendants;
            constants.page_shift = memsampler_process::page_size().ilog2();
            constants.reserved_threads = sizes.reserved_threads.into();
            constants.max_own_threads = sizes.max_own_threads.into();
            constants.max_common_threads = sizes.max_common_threads.into();
        }
        open.progs.allocator_session.set_autoload(has_session_program);
        open.progs.allocator_entry_only.set_autoload(has_session_program);
        let has_lock_hook = !is_disabled("lock-hook") && features.has_cheap_lock_tracepoint;
        open.progs.enter_by_lock.set_autoload(has_lock_hook);
        open.progs.enter_syscall.set_autoload(!has_lock_hook);
        let skeleton = open.load()?;
        skeleton.progs.learn_namespace.test_run(ProgramInput::default())?;
        Ok(Self {
            skeleton,
            capacity,
            has_session_program,
            has_lock_hook,
            costs: OnceLock::new(),
            hooks: Mutex::default(),
            overhead: Overhead::default(),
            breakpoints: InheritedBreakpoints::default(),
        })
    }

    pub(crate) fn shared_state(&self) -> SharedState {
        let mut state = SharedState::zeroed();
        // An array's entry is always there.
        let _ = self.skeleton.maps.shared.lookup_into(&[0; 4], bytemuck::bytes_of_mut(&mut state), MapFlags::ANY);
        state
    }

    /// What a probe costs here, measured on memsampler itself at the first call.
    pub fn trap_costs(&self) -> Result<TrapCosts> {
        if let Some(costs) = self.costs.get() {
            return Ok(*costs);
        }
        let measured = calibrate::measure(self, self.has_session_program).map_err(|error| {
            let kind = error.downcast_ref().map(libbpf_rs::Error::kind);
            error.context(match kind {
                Some(libbpf_rs::ErrorKind::PermissionDenied) => "on this kernel uprobes need CAP_SYS_ADMIN",
                _ => "this kernel cannot attach uprobes, which need CONFIG_UPROBE_EVENTS",
            })
        })?;
        Ok(*self.costs.get_or_init(|| measured))
    }

    /// The one reader of the ring, which calls `handle` for each event.
    pub fn reader<'a>(&'a self, mut handle: impl FnMut(Event<'_>) + 'a) -> Result<Reader<'a>> {
        let mut decoder = Decoder::new();
        let mut builder = RingBufferBuilder::new();
        builder.add(&self.skeleton.maps.ring, move |record| {
            decoder.decode(record, &mut handle);
            0
        })?;
        let ring = builder.build().context("cannot map the event ring")?;
        ring_pages::trim(self.skeleton.maps.ring.max_entries().into());
        Ok(Reader { ring, fd: self.skeleton.maps.ring.as_fd() })
    }
}

/// Reads the ring.
pub struct Reader<'a> {
    ring: RingBuffer<'a>,
    fd: BorrowedFd<'a>,
}

impl Reader<'_> {
    /// Handles some of the waiting events, and says whether that was all of them.
    pub fn read(&self) -> bool {
        const BATCH: i32 = 512;
        self.ring.consume_raw_n(BATCH as usize) < BATCH
    }

    /// Waits until events have piled up, or for `timeout`.
    pub fn wait(&self, timeout: Duration) {
        // An interrupted wait is only a short one.
        let _ = rustix::event::poll(&mut [PollFd::new(&self.fd, PollFlags::IN)], timeout.try_into().ok().as_ref());
    }
}
