//! Loading the programs, and reading their ring.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use libbpf_rs::btf::types::Struct;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Btf, Link, MapCore, PrintLevel, ProgramInput, RingBuffer, RingBufferBuilder};
use memsampler_process::is_disabled;
use rustix::event::{PollFd, PollFlags};
use rustix::process::Resource;

use crate::calibrate::{self, TrapCosts};
use crate::decode::{Decoder, Event};
use crate::host_budget::HostBudget;
use crate::{host, probes, ring_pages};

#[allow(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks, clippy::unwrap_used, reason = "generated")]
pub(crate) mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/memsampler.skel.rs"));
}

/// How much kernel memory to set aside.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Room {
    /// Enough for adaptive sampling.
    Usual,
    /// For a fixed sampling interval, which cannot widen under load.
    Large,
    /// The usual room, of which no process may take all.
    Shared,
}

impl Room {
    /// About how much memory memsampler needs in all.
    pub fn bytes(self) -> u64 {
        if self == Self::Large { 200 << 20 } else { 80 << 20 }
    }
}

/// The loaded programs.
pub struct Capture {
    pub(crate) skeleton: skeleton::MemsamplerSkel<'static>,
    has_session_program: bool,
    /// Whether calls are entered through the address space's lock, so that only one hook runs on every system call.
    pub has_lock_hook: bool,
    costs: OnceLock<TrapCosts>,
    hooks: Mutex<Vec<Link>>,
    pub(crate) host_budget: OnceLock<HostBudget>,
}

/// The change that made it cheap also gave its event this field.
fn lock_tracepoint_is_cheap() -> bool {
    let Ok(kernel) = Btf::from_vmlinux() else { return false };
    let event: Option<Struct<'_>> = kernel.type_by_name("trace_event_raw_mmap_lock");
    event.is_some_and(|event| event.iter().any(|field| field.name.is_some_and(|name| name == "memcg_id")))
}

pub(crate) fn silence_libbpf() {
    let debug = std::env::var_os("MEMSAMPLER_DEBUG").is_some();
    libbpf_rs::set_print(debug.then_some((PrintLevel::Info, |_, message| eprint!("{message}"))));
}

impl Capture {
    /// Loads the programs, and hooks nothing yet.
    pub fn load(room: Room) -> Result<Self> {
        host::check_privileges()?;
        host::check_btf()?;
        silence_libbpf();
        // Each thread of a target takes a descriptor or two.
        let mut files = rustix::process::getrlimit(Resource::Nofile);
        files.current = files.maximum;
        rustix::process::setrlimit(Resource::Nofile, files).context("cannot raise the limit on open files")?;

        let loaded = if is_disabled("uprobe-sessions") { None } else { Self::load_programs(room, true).ok() };
        loaded.map_or_else(|| Self::load_programs(room, false), Ok).map_err(|error| match error.kind() {
            libbpf_rs::ErrorKind::PermissionDenied => anyhow!(
                "the kernel refused the eBPF programs; lift any lockdown or seccomp profile (MEMSAMPLER_DEBUG=1 says more)"
            ),
            _ => anyhow!("cannot load the eBPF programs ({error}); Linux 5.15 is needed (MEMSAMPLER_DEBUG=1 says more)"),
        })
    }

    fn load_programs(room: Room, has_session_program: bool) -> libbpf_rs::Result<Self> {
        // The skeleton borrows this one pointer's worth of storage for as long as it lives.
        let storage = Box::leak(Box::new(MaybeUninit::uninit()));
        let mut open = skeleton::MemsamplerSkelBuilder::default().open(storage)?;
        let (ring_bytes, blocks) = match room {
            Room::Usual => (16 << 20, 256 << 10),
            Room::Large => (64 << 20, 4 << 20),
            Room::Shared => (16 << 20, 1 << 20),
        };
        open.maps.ring.set_max_entries(ring_bytes)?;
        open.maps.blocks.set_max_entries(blocks)?;
        if room == Room::Shared {
            open.maps.threads.set_max_entries(64 << 10)?;
        }
        if is_disabled("large-tables") {
            open.maps.blocks.set_max_entries(1024)?;
            open.maps.threads.set_max_entries(64)?;
            open.maps.targets.set_max_entries(4)?;
        }
        if let Some(constants) = &mut open.maps.rodata_data {
            constants.shares_ring = room == Room::Shared;
            constants.page_shift = memsampler_process::page_size().ilog2();
        }
        open.progs.allocator_session.set_autoload(has_session_program);
        let has_lock_hook = !is_disabled("lock-hook") && lock_tracepoint_is_cheap();
        open.progs.enter_by_lock.set_autoload(has_lock_hook);
        open.progs.enter_syscall.set_autoload(!has_lock_hook);
        let skeleton = open.load()?;
        skeleton.progs.learn_namespace.test_run(ProgramInput::default())?;
        Ok(Self {
            skeleton,
            has_session_program,
            has_lock_hook,
            costs: OnceLock::new(),
            hooks: Mutex::default(),
            host_budget: OnceLock::new(),
        })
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

    /// Attaches the hooks that all followed processes share.
    pub(crate) fn hook(&self) -> Result<()> {
        let mut hooks = memsampler_process::lock(&self.hooks);
        if hooks.is_empty() {
            let programs = &self.skeleton.progs;
            let all = [&programs.exited, &programs.executed, &programs.forked];
            let entry = if self.has_lock_hook { &programs.enter_by_lock } else { &programs.enter_syscall };
            let all = all.into_iter().chain([&programs.exit_syscall, entry]);
            *hooks = all.map(|program| program.attach()).collect::<Result<_, _>>().map_err(|error| {
                anyhow!("cannot attach to the kernel's tracepoints ({error}); it needs CONFIG_FTRACE_SYSCALLS=y")
            })?;
        }
        Ok(())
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

impl Drop for Capture {
    fn drop(&mut self) {
        probes::close_together(self.hooks.get_mut().map(std::mem::take).unwrap_or_default());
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
