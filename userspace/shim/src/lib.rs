//! The sampler that runs inside a target, and how it gets there.
//! `docs/internals/shim.md` says what it does to the target.
//!
//! The library in `library/` wraps the allocator and calls three empty functions, its [`Sites`], for sampled blocks.
//! This crate loads it, points the target's imports at it, and steers it. Probing the sites is the caller's job.

mod arch;
mod control;
mod image;
mod imports;
mod inject;
mod launch;
mod layout;
mod linker;
mod lock;
mod memory;
mod module;
mod ptrace;
mod remote;
mod restart;
mod runtime;
mod seccomp;
mod symbols;
mod thread;
mod tracer;

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use memsampler_facts::AddrRange;
use memsampler_facts::units::size;
use memsampler_process::{Headroom, Process};

use control::{Addresses, Control};
pub use control::{Counters, Interval, Sampling};
use image::Image;
pub use image::is_shim;
use imports::Allocator;
use linker::Linker;
use lock::ShimLock;
use memory::{GONE, Memory};
pub use runtime::RuntimeLoad;
use tracer::Tracee;

/// The functions that the shim wraps. The last argument of `memsampler_allocated` is an index into this list.
pub const FUNCTIONS: &[&str] = &symbols::READABLE;

/// Offsets in [`Shim::file`] at which to attach entry probes. Arguments follow the C ABI.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sites {
    /// `memsampler_allocated(address, size, weight, function)`, after a sampled allocation.
    pub allocated: u64,
    /// `memsampler_freed(address)`, before the free or realloc of a block that may be sampled.
    pub freed: u64,
    /// `memsampler_kept(address)`, when that realloc has failed and the block lives on.
    pub kept: u64,
}

/// Control of the shim in one process. It starts disarmed. Dropping it disarms it and restores the imports.
///
/// Loading and dropping trace the process for a moment, so no thread may be in `waitpid` for it meanwhile.
pub struct Shim {
    process: Arc<Process>,
    memory: Memory,
    linker: Linker,
    allocator: Allocator,
    image: Image,
    control: Control,
    real: Addresses,
    wrappers: Addresses,
    _lock: ShimLock,
}

impl Shim {
    /// Takes over the copy that an earlier memsampler left in a running process, or loads one.
    ///
    /// `through_runtime` gets a path that is valid inside the target. If that loads nothing, ptrace does.
    pub fn load(process: Arc<Process>, through_runtime: &dyn Fn(&str) -> RuntimeLoad) -> Result<Self> {
        // An exec can make any step fail for a misleading reason, so this handle is kept to detect one.
        let memory_before = open_memory(&process)?;
        Self::attach(process, through_runtime)
            .map_err(|error| if memory_before.is_gone() { anyhow!(GONE) } else { error })
    }

    fn attach(process: Arc<Process>, through_runtime: &dyn Fn(&str) -> RuntimeLoad) -> Result<Self> {
        let lock = ShimLock::acquire(&process)?;
        tracer::check_traceable(&process)?;
        let memory = open_memory(&process)?;
        let linker = Linker::find(&process, &memory)?;
        let shim = Self::take_over(Arc::clone(&process), lock, memory, linker, |memory, scratch| {
            let was_asked = runtime::ask(&process, through_runtime) == RuntimeLoad::Asked;
            if was_asked && Image::find(&process, memory, &process.maps()?).is_some() {
                return Ok(());
            }
            inject::into_running(&process, memory, &scratch?)
        })?;
        shim.redirect(&shim.real, &shim.wrappers)?;
        Ok(shim)
    }

    /// Loads the shim into a command that the calling thread holds by ptrace at its exec stop.
    ///
    /// The command runs until its libraries are loaded, and is still held when this returns, before any constructor.
    /// Probe the sites, arm the shim, and then detach with no signal. Its environment is not changed, so programs that
    /// it execs have no shim.
    pub fn preloaded(process: Arc<Process>) -> Result<Self> {
        let lock = ShimLock::acquire(&process)?;
        let memory = open_memory(&process)?;
        let linker = Linker::find(&process, &memory)?;
        let command = Tracee::held(&process)?;
        launch::run_until_linked(&command, &memory, &linker)?;
        ensure!(process.status()?.threads == 1, "the command started a thread while it was linked; attach with --pid");
        let shim = Self::take_over(Arc::clone(&process), lock, memory, linker, |memory, scratch| {
            inject::through(&process, &command, memory, &scratch?)
        })?;
        shim.allocator.plan(&shim.memory, &linker, &shim.real, &shim.wrappers)?.apply(&shim.memory)?;
        Ok(shim)
    }

    /// Does all of the setup except for redirecting the imports. `load` is called only if there is no copy yet, and
    /// gets the places where a trampoline fits.
    fn take_over(
        process: Arc<Process>,
        lock: ShimLock,
        memory: Memory,
        linker: Linker,
        load: impl FnOnce(&Memory, Result<Vec<u64>>) -> Result<()>,
    ) -> Result<Self> {
        let modules = linker.modules(&memory)?;
        let permanent = linker.up_to_libc(&modules);
        let allocator = Allocator::find(permanent)?;
        let mappings = process.maps()?;
        let found = Image::find(&process, &memory, &mappings);
        let known = found.as_ref().and_then(|image| Control::new(image.base).real_functions(&memory));
        let real = known.map_or_else(|| allocator.functions(&mappings), Ok)?;
        allocator.check_writable(&memory)?;
        let image = match found {
            Some(image) => image,
            None => {
                check_headroom(&process)?;
                load(&memory, inject::find_scratch(permanent))?;
                let loaded = Image::find(&process, &memory, &process.maps()?);
                loaded.context("cannot open the shim's file in the process; memsampler needs CAP_CHECKPOINT_RESTORE")?
            }
        };
        let control = Control::new(image.base);
        control.disarm(&memory).context(GONE)?;
        match known {
            Some(_) => control.clear_filter(&memory).context(GONE)?,
            None => control.initialize(&memory, &real).context(GONE)?,
        }
        let wrappers = allocator.wrappers(image.base);
        Ok(Self { process, memory, linker, allocator, image, control, real, wrappers, _lock: lock })
    }

    /// The file that the target has mapped.
    pub fn file(&self) -> &File {
        &self.image.file
    }

    /// Where to attach probes.
    pub fn sites(&self) -> Sites {
        Sites { allocated: layout::ALLOCATED, freed: layout::FREED, kept: layout::KEPT }
    }

    /// The addresses of the shim's code and tables, which are memsampler's memory and not the target's.
    pub fn extent(&self) -> AddrRange {
        self.image.base..self.image.base + layout::SIZE
    }

    /// The names and addresses of the functions that the wrappers forward to. Two names can share an address.
    pub fn real_functions(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        layout::NAMES.into_iter().zip(self.real).filter(|&(_, address)| address != 0)
    }

    /// Starts sampling, or changes how. It holds for every call that begins after this returns.
    pub fn arm(&mut self, sampling: Sampling) -> Result<()> {
        self.control.arm(&self.memory, sampling).context(GONE)
    }

    /// Stops sampling. Frees of sampled blocks are still reported.
    pub fn disarm(&mut self) -> Result<()> {
        self.control.disarm(&self.memory).context(GONE)
    }

    /// Call this every 100 ms, whatever the interval, or sampling dies away. It fades the pressure, keeps an adaptive
    /// interval at `floor` or more, and has every thread draw its gap again. It fails after an exec or an exit.
    pub fn refresh(&mut self, floor: u64) -> Result<()> {
        self.control.refresh(&self.memory, floor).context(GONE)
    }

    /// How often each site has been called.
    pub fn counters(&self) -> Result<Counters> {
        self.control.counters(&self.memory).context(GONE)
    }

    /// Redirects any import that still leads to the real allocator, and stops the process only if there is one.
    ///
    /// The linker binds new libraries to the shim by itself. This is for the rare import that a thread had looked up,
    /// but not yet stored, during the load. One call a second or so later is enough.
    pub fn redirect_remaining_imports(&self) -> Result<()> {
        self.redirect(&self.real, &self.wrappers)
    }

    /// Points every import in `from` at its counterpart in `to`. A second pass finds what the linker bound between the
    /// first pass's search and its writes.
    fn redirect(&self, from: &Addresses, to: &Addresses) -> Result<()> {
        for _ in 0..2 {
            let patches = self.allocator.plan(&self.memory, &self.linker, from, to)?;
            if patches.is_empty() {
                break;
            }
            tracer::while_stopped(&self.process, || patches.apply(&self.memory).context(GONE))?;
        }
        Ok(())
    }
}

impl Drop for Shim {
    /// If the process cannot be stopped, its calls go on through the disarmed wrappers, which is harmless.
    fn drop(&mut self) {
        let _ = self.disarm().and_then(|()| self.redirect(&self.wrappers, &self.real));
    }
}

/// Runs a command that the calling thread holds by ptrace just after its exec, until its libraries are loaded. It is still
/// held afterwards, before any constructor. A static program stays where it is.
pub fn run_until_linked(process: &Arc<Process>) -> Result<()> {
    let memory = open_memory(process)?;
    let Ok(linker) = Linker::find(process, &memory) else { return Ok(()) };
    launch::run_until_linked(&Tracee::held(process)?, &memory, &linker).context("the command did not start")
}

/// Runs `work` while the main thread of `process` stands still, unless a debugger has it already. `work` learns whether it
/// may call [`run_until_linked`]. The calling thread must end afterwards, which frees a process that was too slow to stop.
pub fn while_held<T>(process: &Process, work: impl FnOnce(bool) -> T) -> T {
    /// An exec may have to read its program from a cold disk.
    const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);
    let tracee = Tracee::seize(process, process.pid()).ok().flatten();
    let stop = tracee.as_ref().and_then(|tracee| tracee.wait(std::time::Instant::now() + TIMEOUT).ok().flatten());
    // A signal that came first must be passed on, so the process cannot be run any further.
    let is_paused = stop == Some(ptrace::Stop::Paused);
    let outcome = work(is_paused);
    if is_paused {
        // It may stand at the breakpoint of `run_until_linked`, whose SIGTRAP is not the process's own.
        let _ = ptrace::send(ptrace::Request::Detach, process.pid(), 0);
    }
    outcome
}

fn check_headroom(process: &Process) -> Result<()> {
    let headroom = Headroom::of(process);
    ensure!(
        layout::SIZE <= headroom.spare(),
        "the shim takes up to {} in the process, but {headroom}; raise the limit, or use --malloc auto",
        size(layout::SIZE)
    );
    Ok(())
}

fn open_memory(process: &Process) -> Result<Memory> {
    Memory::open(process).context("cannot open the memory of the process, which needs CAP_SYS_PTRACE")
}
