//! What the heaps of runtimes and allocators say about themselves at a census. Stored in recordings: never change or
//! reuse a tag. Sizes are bytes, and a figure that a heap does not have, or that could not be read, is absent.

use prost::Message;

/// The heap of one runtime.
#[derive(Clone, PartialEq, Message)]
pub struct GcState {
    /// One of the runtime's titles, such as `Python`.
    #[prost(string, tag = "1")]
    pub runtime: String,
    /// The collector and its mode, such as `G1` or `server, regions`.
    #[prost(string, tag = "2")]
    pub collector: String,
    /// The objects, live and dead, without the gaps between them.
    #[prost(uint64, tag = "3")]
    pub used: u64,
    /// All that the heap has from the kernel and has not given back.
    #[prost(uint64, tag = "4")]
    pub committed: u64,
    /// The size at which the runtime reports that it is out of memory, or collects without pause.
    #[prost(uint64, optional, tag = "5")]
    pub limit: Option<u64>,
    /// The objects that the last collection of the whole heap found alive. A runtime that frees each object as soon as
    /// it dies gives `used`.
    #[prost(uint64, optional, tag = "6")]
    pub live: Option<u64>,
    /// The part of `used` that is outside the youngest generation, and so has survived a collection or was too large.
    #[prost(uint64, optional, tag = "7")]
    pub old: Option<u64>,
    /// The collections of any kind since the process started.
    #[prost(uint64, optional, tag = "8")]
    pub collections: Option<u64>,
    /// Those among them that could free old objects.
    #[prost(uint64, optional, tag = "9")]
    pub full_collections: Option<u64>,
    /// What the program may allocate between two collections. The heap is right to keep that much free.
    #[prost(uint64, optional, tag = "10")]
    pub budget: Option<u64>,
    /// The free memory between objects, which the runtime cannot give back without moving them.
    #[prost(uint64, optional, tag = "11")]
    pub gaps: Option<u64>,
    /// The number of objects that the program has pinned.
    #[prost(uint64, optional, tag = "12")]
    pub pinned_objects: Option<u64>,
    /// The number of dead objects that wait for a finalizer or a cleaner to run.
    #[prost(uint64, optional, tag = "13")]
    pub awaiting_finalizer: Option<u64>,
    /// The number of handles by which native code or the runtime refers to objects.
    #[prost(uint64, optional, tag = "14")]
    pub handles: Option<u64>,
    /// The number of loaded units of code, such as assemblies or classes.
    #[prost(uint64, optional, tag = "15")]
    pub code_units: Option<u64>,
    /// The number of the runtime's own lightweight threads, such as goroutines.
    #[prost(uint64, optional, tag = "16")]
    pub tasks: Option<u64>,
    /// The memory outside the heap that objects own and the runtime counts, such as direct buffers.
    #[prost(uint64, optional, tag = "17")]
    pub external: Option<u64>,
    /// Its generations or spaces.
    #[prost(message, repeated, tag = "18")]
    pub spaces: Vec<Space>,
    /// The settings in force that decide which advice applies.
    #[prost(message, repeated, tag = "19")]
    pub settings: Vec<Setting>,
}

/// A generation or a space of a runtime's heap.
#[derive(Clone, PartialEq, Message)]
pub struct Space {
    /// The runtime's own name for it.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Its objects, live and dead.
    #[prost(uint64, tag = "2")]
    pub used: u64,
    /// What it has committed beyond those.
    #[prost(uint64, tag = "3")]
    pub free: u64,
    /// The part of `used` that the collector may not move.
    #[prost(uint64, optional, tag = "4")]
    pub pinned: Option<u64>,
}

/// The heap of one allocator. A process may have several.
#[derive(Clone, PartialEq, Message)]
pub struct AllocatorState {
    /// The allocator's name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The blocks that the program holds, whether they are in RAM or not.
    #[prost(uint64, tag = "2")]
    pub in_use: u64,
    /// The freed blocks in its caches, which are no part of `in_use`.
    #[prost(uint64, optional, tag = "3")]
    pub cached: Option<u64>,
    /// The memory in RAM that the program does not hold.
    #[prost(uint64, tag = "4")]
    pub free_resident: u64,
    /// The part of `free_resident` that it would give back if it were asked to. The rest shares pages with live blocks.
    #[prost(uint64, tag = "5")]
    pub trimmable: u64,
    /// The part of `trimmable` at the ends of its heaps, for an allocator that gives back only those unasked.
    #[prost(uint64, optional, tag = "6")]
    pub trimmable_at_top: Option<u64>,
    /// The number of its arenas.
    #[prost(uint32, tag = "7")]
    pub arenas: u32,
    /// The settings in force that decide which advice applies.
    #[prost(message, repeated, tag = "8")]
    pub settings: Vec<Setting>,
    /// The name of the file that holds it.
    #[prost(string, tag = "9")]
    pub file: String,
    /// The part of `free_resident` that its own structures take, where they lie apart from the blocks.
    #[prost(uint64, optional, tag = "10")]
    pub metadata: Option<u64>,
}

/// A setting of a runtime or an allocator.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Setting {
    /// Its name, as users write it.
    #[prost(string, tag = "1")]
    pub key: String,
    /// Its value.
    #[prost(string, tag = "2")]
    pub value: String,
}

/// The value of the setting with this key.
pub fn setting<'a>(settings: &'a [Setting], key: &str) -> Option<&'a str> {
    settings.iter().find(|setting| setting.key == key).map(|setting| setting.value.as_str())
}
