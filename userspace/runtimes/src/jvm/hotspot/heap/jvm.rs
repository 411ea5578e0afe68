//! The JVM's structures, read by the names of their fields.

use memsampler_facts::AddrRange;
use memsampler_process::TargetMemory;
use rustc_hash::FxHashMap;

use crate::jvm::hotspot::code_cache;
use crate::jvm::hotspot::flags::{flags, version};
use crate::jvm::hotspot::memory::Memory;
use crate::jvm::hotspot::tables::{Exports, Tables};

/// What does not change once a JVM has started.
pub(super) struct Description {
    pub name: String,
    pub release: u32,
    pub tables: Tables,
    pub flags: FxHashMap<String, u64>,
    pub code_cache: Vec<AddrRange>,
}

impl Description {
    /// Gives `None` until the JVM has set up its heap and its code cache.
    pub fn read(exports: &Exports, memory: &impl Memory) -> Option<Self> {
        let tables = Tables::read(exports, memory)?;
        tables.global(memory, "StubRoutines::_call_stub_return_address")?;
        tables.global(memory, "Universe::_collectedHeap")?;
        let (name, release) = version(&tables, memory);
        let heaps = code_cache::heaps(&tables, memory).unwrap_or_default();
        let code_cache = heaps.into_iter().flat_map(|heap| [heap.code, heap.segment_map]);
        let code_cache = code_cache.filter(|range| !range.is_empty()).collect();
        Some(Self { name, release, flags: flags(&tables, memory)?, code_cache, tables })
    }

    /// A JVM in which every field exists, and whose flags are among the first of `bytes`.
    #[cfg(any(test, fuzzing))]
    pub fn made_up(bytes: &[u8]) -> Self {
        let switches = ["G1GC", "ParallelGC", "SerialGC", "ShenandoahGC", "ZGC", "EpsilonGC", "CompressedOops"];
        let switches = switches.into_iter().chain(["CompressedClassPointers", "CompactObjectHeaders"]);
        let names = switches.map(|name| format!("Use{name}")).chain(["ZGenerational".into(), "MaxHeapSize".into()]);
        let flags = names.zip((1..).map(|slot| 8 * slot + bytes.len() as u64 / 8 % 2)).collect();
        let release = 11 + bytes.len() as u32 / 8 % 15;
        Self { name: String::new(), release, tables: Tables::made_up(bytes), flags, code_cache: Vec::new() }
    }
}

/// A JVM, and the memory through which it is read.
#[derive(Clone, Copy)]
pub(super) struct Jvm<'a> {
    pub description: &'a Description,
    pub tables: &'a Tables,
    pub memory: &'a dyn TargetMemory,
}

impl<'a> Jvm<'a> {
    pub fn new(description: &'a Description, memory: &'a dyn TargetMemory) -> Self {
        Self { description, tables: &description.tables, memory }
    }

    pub fn with(self, memory: &'a dyn TargetMemory) -> Self {
        Self { memory, ..self }
    }

    /// The address of a field of the structure at `base`.
    pub fn member(self, base: u64, field: &str) -> Option<u64> {
        base.checked_add(self.tables.at(field)?)
    }

    pub fn word(self, base: u64, field: &str) -> Option<u64> {
        self.memory.word(base, self.tables.at(field)?)
    }

    pub fn pointer(self, base: u64, field: &str) -> Option<u64> {
        self.memory.pointer(base, self.tables.at(field)?)
    }

    /// An `int` that may not be negative. A static field has the base 0.
    pub fn count(self, base: u64, field: &str) -> Option<u64> {
        self.memory.count(base, self.tables.at(field)?)
    }

    /// The value of a static pointer, unless it is null.
    pub fn global(self, field: &str) -> Option<u64> {
        self.tables.global(self.memory, field)
    }

    /// The first of `fields` that this JVM has.
    pub fn any<'f>(self, fields: &[&'f str]) -> Option<&'f str> {
        fields.iter().copied().find(|field| self.tables.at(field).is_some())
    }

    /// The address of a flag's value.
    pub fn flag(self, name: &str) -> Option<u64> {
        self.description.flags.get(name).copied()
    }

    /// Whether the JVM has this switch, and it is on.
    pub fn is_on(self, name: &str) -> bool {
        self.flag(name).and_then(|address| self.memory.flag(address, 0)) == Some(true)
    }

    /// A flag of 64 bits, such as `MaxHeapSize`.
    pub fn size(self, name: &str) -> Option<u64> {
        self.memory.word(self.flag(name)?, 0)
    }

    /// A flag that is small, and has 32 bits in some versions and 64 in others.
    pub fn number(self, name: &str) -> Option<u64> {
        self.memory.count(self.flag(name)?, 0)
    }

    /// The collector's `CollectedHeap`.
    pub fn heap(self) -> Option<u64> {
        self.global("Universe::_collectedHeap")
    }

    /// The addresses that the heap has reserved.
    pub fn reserved(self) -> Option<AddrRange> {
        self.region(self.heap()?, "CollectedHeap::_reserved")
    }

    /// A field of the type `MemRegion`, unless it is empty.
    pub fn region(self, base: u64, field: &str) -> Option<AddrRange> {
        let region = self.member(base, field)?;
        let start = self.word(region, "MemRegion::_start")?;
        let size = self.word(region, "MemRegion::_word_size")?.checked_mul(8)?;
        Some(start..start.checked_add(size)?).filter(|range| !range.is_empty())
    }

    /// The addresses of the archive of shared classes.
    pub fn archive(self) -> AddrRange {
        let bound = |field| self.global(field).unwrap_or(0);
        bound("MetaspaceObj::_shared_metaspace_base")..bound("MetaspaceObj::_shared_metaspace_top")
    }
}
