//! Who owns a process's memory at one moment. Stored in recordings: never change or reuse a tag or a number.

use prost::{Enumeration, Message};

use crate::heaps::{AllocatorState, GcState};

/// Whose memory a page is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
#[repr(i32)]
pub enum Owner {
    /// Nothing says whose it is.
    Unknown = 0,
    /// The garbage collector's heap.
    GcHeap = 1,
    /// Compiled code, and the runtime's descriptions of types and methods.
    RuntimeCode = 2,
    /// Blocks from malloc. In an [`crate::Area`], this stands for all of the allocator's memory, used or free.
    MallocInUse = 3,
    /// Freed, but kept by the allocator.
    MallocFree = 4,
    /// Stacks, of live threads and kept for later ones.
    ThreadStacks = 5,
    /// Mapped files, with the static data of programs and libraries.
    Files = 6,
    /// Shared anonymous memory, memory files and System V segments.
    SharedMemory = 7,
    /// Anonymous mappings whose stack is known.
    OtherMmap = 8,
    /// The garbage collector's own tables.
    GcBookkeeping = 9,
    /// What the target holds because of memsampler. No finding counts it.
    Diagnostics = 10,
}

impl Owner {
    /// All owners, in the order in which they are listed.
    pub const ALL: [Self; 11] = [
        Self::GcHeap,
        Self::GcBookkeeping,
        Self::RuntimeCode,
        Self::MallocInUse,
        Self::MallocFree,
        Self::ThreadStacks,
        Self::Files,
        Self::SharedMemory,
        Self::OtherMmap,
        Self::Diagnostics,
        Self::Unknown,
    ];

    /// The owner's name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::GcHeap => "gc-heap",
            Self::RuntimeCode => "runtime-code",
            Self::MallocInUse => "malloc-in-use",
            Self::MallocFree => "malloc-free",
            Self::ThreadStacks => "thread-stacks",
            Self::Files => "files",
            Self::SharedMemory => "shared-memory",
            Self::OtherMmap => "other-mmap",
            Self::GcBookkeeping => "gc-bookkeeping",
            Self::Diagnostics => "diagnostics",
        }
    }

    /// The value of a page's `owner` label. Both malloc owners share one, since a page can hold used and free blocks.
    pub fn label(self) -> &'static str {
        if matches!(self, Self::MallocInUse | Self::MallocFree) { "malloc" } else { self.name() }
    }
}

/// One census of a process. Sizes are bytes.
#[derive(Clone, PartialEq, Message)]
pub struct Ledger {
    /// The process.
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// The time of the census.
    #[prost(uint64, tag = "2")]
    pub time: u64,
    /// The kernel's count of resident bytes.
    #[prost(uint64, tag = "3")]
    pub rss: u64,
    /// The highest that `rss` has ever been.
    #[prost(uint64, tag = "4")]
    pub peak_rss: u64,
    /// One for each owner that has anything.
    #[prost(message, repeated, tag = "5")]
    pub holdings: Vec<Holding>,
    /// glibc's own numbers, if the heap of any allocator could be read. `unread` is that of all of them.
    #[prost(message, optional, tag = "6")]
    pub malloc: Option<MallocState>,
    /// The cgroup whose limit is nearest, or else the process's own.
    #[prost(message, optional, tag = "7")]
    pub cgroup: Option<CgroupState>,
    /// The number of threads.
    #[prost(uint32, tag = "8")]
    pub threads: u32,
    /// The number of mappings.
    #[prost(uint32, tag = "9")]
    pub mappings: u32,
    /// `vm.max_map_count`.
    #[prost(uint64, tag = "10")]
    pub max_mappings: u64,
    /// The machine's RAM.
    #[prost(uint64, tag = "11")]
    pub machine_memory: u64,
    /// The part of that which can be had without swapping.
    #[prost(uint64, tag = "12")]
    pub machine_available: u64,
    /// The processors that the process may run on.
    #[prost(uint32, tag = "13")]
    pub processors: u32,
    /// What the process has ever read from disks and written to them.
    #[prost(uint64, tag = "14")]
    pub transferred: u64,
    /// Methods that the program has emitted since the attach, and that are still loaded.
    #[prost(uint32, tag = "15")]
    pub emitted_methods: u32,
    /// hugetlbfs pages, which are in no count of resident bytes.
    #[prost(uint64, tag = "16")]
    pub hugetlb: u64,
    /// What some of the holdings consist of.
    #[prost(message, repeated, tag = "17")]
    pub parts: Vec<Part>,
    /// The allocators outside the C library whose heaps could not be read, and so count as `other-mmap` or `unknown`.
    #[prost(string, repeated, tag = "18")]
    pub other_allocators: Vec<String>,
    /// Whether an allocator is linked into the code that calls it, where the shim cannot wrap it.
    #[prost(bool, tag = "19")]
    pub has_linked_in_allocator: bool,
    /// The heap of each runtime whose own numbers could be read.
    #[prost(message, repeated, tag = "20")]
    pub gc_heaps: Vec<GcState>,
    /// The heap of each allocator whose own numbers could be read.
    #[prost(message, repeated, tag = "21")]
    pub allocators: Vec<AllocatorState>,
    /// A sentence for each heap that is there but could not be read, such as one of an unknown version.
    #[prost(string, repeated, tag = "22")]
    pub unread_heaps: Vec<String>,
    /// The part of `rss` that another process maps too.
    #[prost(uint64, tag = "40")]
    pub shared: u64,
    /// The anonymous part of `shared`, which comes from a fork, and is copied when either side writes to it.
    #[prost(uint64, tag = "41")]
    pub copy_on_write: u64,
}

impl Ledger {
    /// What `owner` has.
    pub fn holding(&self, owner: Owner) -> Holding {
        let found = self.holdings.iter().find(|holding| holding.owner == owner as i32);
        found.copied().unwrap_or(Holding { owner: owner.into(), ..Holding::default() })
    }

    /// The resident bytes that the kernel may take at any time.
    pub fn lazy_free(&self) -> u64 {
        self.holdings.iter().map(|holding| holding.lazy_free).fold(0, u64::saturating_add)
    }

    /// RSS, with each page divided among the processes that map it. It is 0 where that was not measured.
    pub fn proportional(&self) -> u64 {
        self.holdings.iter().map(|holding| holding.proportional).fold(0, u64::saturating_add)
    }

    /// The resident bytes that no other process maps, and that its exit would therefore free.
    pub fn private(&self) -> u64 {
        self.rss.saturating_sub(self.shared)
    }

    /// RSS, less what is lazily freed and what the process holds because of memsampler. Findings go by this.
    pub fn needed_rss(&self) -> u64 {
        let diagnostics = self.holding(Owner::Diagnostics).needed_resident();
        self.rss.saturating_sub(self.lazy_free()).saturating_sub(diagnostics)
    }

    /// Moves at most `bytes` of resident memory from the owner `from` to the owner `to`.
    pub fn reassign(&mut self, bytes: u64, from: Owner, to: Owner) {
        let mut source = self.holding(from);
        let mut destination = self.holding(to);
        let bytes = bytes.min(source.resident).min(source.committed).min(source.reserved);
        if bytes == 0 {
            return;
        }
        for field in [&mut source.reserved, &mut source.committed, &mut source.resident] {
            *field -= bytes;
        }
        for field in [&mut destination.reserved, &mut destination.committed, &mut destination.resident] {
            *field += bytes;
        }
        let proportional = bytes.min(source.proportional);
        source.proportional -= proportional;
        destination.proportional += proportional;
        self.holdings.retain(|holding| holding.owner != source.owner && holding.owner != destination.owner);
        self.holdings.extend([source, destination]);
        self.holdings.sort_by_key(|holding| holding.owner);
    }

    /// What the part with this name has.
    pub fn part(&self, name: &str) -> Option<Holding> {
        self.parts.iter().find(|part| part.name == name)?.holding
    }

    /// The parts of what `owner` has, by name.
    pub fn parts_of(&self, owner: Owner) -> impl Iterator<Item = (&str, Holding)> {
        let parts = self.parts.iter().filter_map(|part| Some((part.name.as_str(), part.holding?)));
        parts.filter(move |(_, holding)| holding.owner == owner as i32)
    }
}

/// A part of what one owner has.
#[derive(Clone, PartialEq, Message)]
pub struct Part {
    /// The part's name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Its owner, and its bytes.
    #[prost(message, optional, tag = "2")]
    pub holding: Option<Holding>,
}

impl Part {
    /// A JVM's compiled code.
    pub const CODE_CACHE: &str = "code-cache";
    /// A JVM's classes and methods.
    pub const METASPACE: &str = "metaspace";
    /// The objects in a runtime's heap, live and dead.
    pub const USED: &str = "used";
    /// The rest of that heap.
    pub const FREE: &str = "free";
}

/// What one owner has.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Holding {
    /// The owner.
    #[prost(enumeration = "Owner", tag = "1")]
    pub owner: i32,
    /// Address space.
    #[prost(uint64, tag = "2")]
    pub reserved: u64,
    /// The part that is not `PROT_NONE`.
    #[prost(uint64, tag = "3")]
    pub committed: u64,
    /// The part in RAM.
    #[prost(uint64, tag = "4")]
    pub resident: u64,
    /// The part in swap.
    #[prost(uint64, tag = "5")]
    pub swap: u64,
    /// The part of `resident` in transparent huge pages.
    #[prost(uint64, tag = "6")]
    pub huge: u64,
    /// The part of `resident` that was given up with `MADV_FREE`, and that the kernel may take at any time.
    #[prost(uint64, tag = "7")]
    pub lazy_free: u64,
    /// hugetlbfs pages, which are no part of `resident`.
    #[prost(uint64, tag = "8")]
    pub hugetlb: u64,
    /// `resident`, with each page divided among the processes that map it.
    #[prost(uint64, tag = "40")]
    pub proportional: u64,
}

impl Holding {
    /// What it takes from the machine, in RAM or swap.
    pub fn footprint(&self) -> u64 {
        self.resident.saturating_add(self.swap).saturating_add(self.hugetlb)
    }

    /// The footprint, less what is lazily freed. Findings go by this.
    pub fn needed(&self) -> u64 {
        self.footprint().saturating_sub(self.lazy_free)
    }

    /// The resident bytes that are not lazily freed.
    pub fn needed_resident(&self) -> u64 {
        self.resident.saturating_sub(self.lazy_free)
    }
}

/// The allocator's own numbers.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct MallocState {
    /// The number of arenas.
    #[prost(uint32, tag = "1")]
    pub arenas: u32,
    /// The number of separately mapped blocks.
    #[prost(uint64, tag = "2")]
    pub mapped_blocks: u64,
    /// Resident bytes that a trim would return.
    #[prost(uint64, tag = "3")]
    pub trimmable: u64,
    /// Resident bytes that could not be read consistently, and so count as `unknown`.
    #[prost(uint64, tag = "4")]
    pub unread: u64,
    /// The settings in force, if they were read.
    #[prost(message, optional, tag = "5")]
    pub settings: Option<MallocSettings>,
}

/// The settings of glibc's malloc, whether they come from a variable, a tunable or `mallopt`.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct MallocSettings {
    /// The most arenas that there may be, or 0 if that follows from the number of processors.
    #[prost(uint64, tag = "1")]
    pub arena_max: u64,
    /// Free memory beyond this at the top of a heap goes back to the kernel.
    #[prost(uint64, tag = "2")]
    pub trim_threshold: u64,
    /// Blocks of this size and more get mappings of their own.
    #[prost(uint64, tag = "3")]
    pub mmap_threshold: u64,
    /// Unless they are fixed, glibc raises both thresholds whenever a larger mapped block is freed.
    #[prost(bool, tag = "4")]
    pub has_fixed_thresholds: bool,
}

/// A cgroup's own view.
#[derive(Clone, PartialEq, Message)]
pub struct CgroupState {
    /// The cgroup version, 1 or 2.
    #[prost(uint32, tag = "1")]
    pub version: u32,
    /// Its path.
    #[prost(string, tag = "2")]
    pub path: String,
    /// All that is charged to it.
    #[prost(uint64, tag = "3")]
    pub usage: u64,
    /// Its limit.
    #[prost(uint64, optional, tag = "4")]
    pub limit: Option<u64>,
    /// Anonymous memory.
    #[prost(uint64, tag = "5")]
    pub anonymous: u64,
    /// Cached files, tmpfs aside.
    #[prost(uint64, tag = "6")]
    pub page_cache: u64,
    /// tmpfs and shared memory.
    #[prost(uint64, tag = "7")]
    pub tmpfs: u64,
    /// The kernel's own structures. In version 2 that includes `sockets`.
    #[prost(uint64, tag = "8")]
    pub kernel: u64,
    /// Swap.
    #[prost(uint64, tag = "9")]
    pub swap: u64,
    /// The part of `page_cache` and `tmpfs` that is mapped, and so is in some process's RSS.
    #[prost(uint64, tag = "10")]
    pub mapped: u64,
    /// The part of `page_cache` that the kernel drops first, and lazily freed pages.
    #[prost(uint64, tag = "11")]
    pub inactive_file: u64,
    /// The processes in it, up to a few thousand.
    #[prost(uint32, tag = "12")]
    pub processes: u32,
    /// The buffers of TCP and UDP sockets. Version 1 counts them only on request, and never in `usage`.
    #[prost(uint64, tag = "50")]
    pub sockets: u64,
    /// The part of `kernel` that is caches which the kernel can drop. Version 1 does not tell.
    #[prost(uint64, tag = "51")]
    pub reclaimable_kernel: u64,
    /// The part of `page_cache` that must be written out before it can be dropped.
    #[prost(uint64, tag = "52")]
    pub dirty: u64,
    /// The part of `page_cache` that is in recent use, and not locked.
    #[prost(uint64, optional, tag = "53")]
    pub active_file: Option<u64>,
    /// Pages of hugetlbfs, where they count in `usage`.
    #[prost(uint64, tag = "54")]
    pub hugetlb: u64,
    /// The process's own group, if this is one above it.
    #[prost(message, optional, tag = "55")]
    pub own: Option<OwnCgroup>,
}

impl CgroupState {
    /// What Kubernetes shows, and evicts by.
    pub fn working_set(&self) -> u64 {
        self.usage.saturating_sub(self.inactive_file)
    }
}

/// The totals of a process's own cgroup, such as a container beneath the limit of its pod or node.
#[derive(Clone, PartialEq, Message)]
pub struct OwnCgroup {
    /// Its path.
    #[prost(string, tag = "1")]
    pub path: String,
    /// All that is charged to it.
    #[prost(uint64, tag = "2")]
    pub usage: u64,
    /// Its usage, less its inactive files.
    #[prost(uint64, tag = "3")]
    pub working_set: u64,
    /// The processes in it, up to a few thousand.
    #[prost(uint32, tag = "4")]
    pub processes: u32,
}
