//! One JVM: its tables, its version and its flags.

use std::sync::{Arc, Mutex, Weak};

use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::{LiveMemory, Mapping, Process, is_disabled, lock, now, page_size};
use rustc_hash::FxHashMap;

use crate::jvm::hotspot::code_cache::{CodeCache, Identity};
use crate::jvm::hotspot::flags::{flags, version};
use crate::jvm::hotspot::memory::Memory;
use crate::jvm::hotspot::methods::Methods;
use crate::jvm::hotspot::pending::PendingNames;
use crate::jvm::hotspot::tables::{Exports, Tables};
use crate::jvm::hotspot::unloads::Unloads;

pub const LIBRARY: &str = "libjvm.so";

/// The JVMs that are open. The unwinder and the runtime's watcher both need a process's tables, and this
/// lets them share one reading.
static OPEN: Mutex<Vec<Weak<Vm>>> = Mutex::new(Vec::new());

/// Whether this is a part of a JVM's library.
pub fn is_libjvm(mapping: &Mapping) -> bool {
    mapping.file_name() == LIBRARY
}

/// Why a JVM's tables cannot be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Error {
    /// There is no JVM, or it has yet to set up its code cache.
    NotStarted,
    /// It is not HotSpot, or its tables are of an unknown kind.
    Unsupported,
    /// Part of its tables is in swap, and memsampler never causes a page to be swapped in.
    InSwap,
}

/// A compiled method that was on a stack, and whose name only the JVM itself can give.
#[derive(Debug, Clone)]
pub struct Unnamed {
    /// The made-up address that its frames have.
    pub number: u64,
    /// Where its code starts, as in a perf map.
    pub code: u64,
    pub(crate) identity: Identity,
}

/// A running HotSpot JVM.
pub struct Vm {
    /// The pid, and the address of the library.
    key: (u32, u64),
    pub(crate) memory: LiveMemory,
    pub(crate) tables: Tables,
    pub(crate) code: CodeCache,
    pub(crate) methods: Option<Methods>,
    /// The state of class unloading at the time when the tables were read.
    pub(crate) unloads: Unloads,
    flags: FxHashMap<String, u64>,
    name: String,
    release: u32,
    knows_frames: bool,
    unnamed: Mutex<PendingNames<Unnamed>>,
}

impl Vm {
    /// The JVM among these mappings of `process`.
    pub fn find(process: &Process, mappings: &[Mapping]) -> Result<Arc<Self>, Error> {
        let library = mappings.iter().find(|mapping| is_libjvm(mapping) && mapping.offset == 0);
        let library = library.ok_or(Error::NotStarted)?;
        let key = (process.pid(), library.start);
        let known = |open: &[Weak<Self>]| open.iter().filter_map(Weak::upgrade).find(|vm| vm.key == key);
        let found = known(&lock(&OPEN));
        let stale = match found {
            Some(vm) if vm.is_running() => return Ok(vm),
            stale => stale.as_ref().map(Arc::downgrade).unwrap_or_default(),
        };
        // Reading can block on the target's file system, so it is done without the lock that other processes need.
        let new = Arc::new(Self::read(process, library)?);
        let mut open = lock(&OPEN);
        open.retain(|vm| vm.strong_count() > 0 && !vm.ptr_eq(&stale));
        Ok(known(&open).unwrap_or_else(|| {
            open.push(Arc::downgrade(&new));
            new
        }))
    }

    fn read(process: &Process, library: &Mapping) -> Result<Self, Error> {
        let memory = process.memory().map_err(|_| Error::NotStarted)?;
        let exports = Exports::read(process, library, page_size());
        let exports =
            exports.ok_or_else(|| if process.has_exited() { Error::NotStarted } else { Error::Unsupported })?;
        let unless_swapped = |error| {
            if memory.reads_out_of_reach() > 0 && !memory.is_gone() { Error::InSwap } else { error }
        };
        let early = Tables::read(&exports, &memory).ok_or_else(|| unless_swapped(Error::NotStarted))?;
        if early.at("CodeCache::_heap").is_some() {
            return Err(Error::Unsupported);
        }
        // The call stub is generated soon after the code cache, and long before any Java code runs.
        early
            .global(&memory, "StubRoutines::_call_stub_return_address")
            .ok_or_else(|| unless_swapped(Error::NotStarted))?;
        // Read the tables again: the library's constructors fill them in, and may have been running the first time.
        let tables = Tables::read(&exports, &memory).ok_or_else(|| unless_swapped(Error::NotStarted))?;
        let code = CodeCache::new(&tables, &memory).ok_or_else(|| unless_swapped(Error::Unsupported))?;
        let (name, release) = version(&tables, &memory);
        if release == 0 && unless_swapped(Error::Unsupported) == Error::InSwap {
            return Err(Error::InSwap);
        }
        Ok(Self {
            key: (process.pid(), library.start),
            methods: Methods::new(&tables, release).filter(|_| code.has_scopes() && !is_disabled("jvm-names")),
            knows_frames: code.has_safepoints() && !is_disabled("jvm-frames"),
            flags: flags(&tables, &memory).unwrap_or_default(),
            unloads: Unloads::new(&tables, &memory, now()),
            unnamed: Mutex::default(),
            name,
            release,
            code,
            tables,
            memory,
        })
    }

    /// False once the process has exited, or has become another program.
    pub(crate) fn is_running(&self) -> bool {
        !self.memory.is_gone()
    }

    /// Such as `OpenJDK 17.0.18`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The major version, such as 17, or 0 if the JVM does not give it.
    pub fn release(&self) -> u32 {
        self.release
    }

    /// A switch such as `DisableAttachMechanism`, however it was set.
    pub fn switch(&self, name: &str) -> Option<bool> {
        self.memory.flag(*self.flags.get(name)?, 0)
    }

    /// A size such as `MaxHeapSize`.
    pub fn size(&self, name: &str) -> Option<u64> {
        self.memory.word(*self.flags.get(name)?, 0)
    }

    /// Whether compiled frames can be stepped over without frame pointers.
    pub fn knows_frames(&self) -> bool {
        self.knows_frames
    }

    /// Whether methods can be named without asking the JVM.
    pub fn knows_names(&self) -> bool {
        self.methods.is_some()
    }

    /// Queues a method for the JVM to name. Returns a warning the first time that the queue is full.
    pub(crate) fn add_unnamed(&self, method: Unnamed) -> Option<RuntimeFact> {
        lock(&self.unnamed).add(method)
    }

    /// Whether any method waits for its name.
    pub fn has_unnamed(&self) -> bool {
        !lock(&self.unnamed).methods.is_empty()
    }

    /// The methods that were seen since the last call.
    pub fn take_unnamed(&self) -> Vec<Unnamed> {
        std::mem::take(&mut lock(&self.unnamed).methods)
    }

    /// Whether the same compiled code is still at the method's address. If so, it has been there ever since it was
    /// seen.
    pub fn still_has(&self, method: &Unnamed) -> bool {
        self.code.still_has(&self.memory, &method.identity)
    }
}
