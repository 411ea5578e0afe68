//! What happens to a process's memory.

use crate::addr_range::AddrRange;
use crate::fingerprint::Fingerprint;
use crate::ledger::Owner;

/// One thing that a process did. A release bears the time at which its call began, and an acquisition the time at
/// which it returned, so that an address is always released before it is handed out again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// A new mapping replaced whatever was there.
    Mapped {
        /// The addresses.
        range: AddrRange,
        /// Anything but `PROT_NONE`.
        accessible: bool,
        /// `PROT_EXEC`.
        executable: bool,
        /// Private, and backed by no file.
        anonymous: bool,
        /// Whether the kernel was asked to bring its pages in at once.
        populated: bool,
    },
    /// The protection changed.
    Protected {
        /// The addresses.
        range: AddrRange,
        /// Anything but `PROT_NONE`.
        accessible: bool,
        /// `PROT_EXEC`.
        executable: bool,
    },
    /// Mappings were removed.
    Unmapped(AddrRange),
    /// The first half of a move: these mappings left their address, with their pages.
    MoveStarted {
        /// Where they were.
        range: AddrRange,
        /// `MREMAP_DONTUNMAP`: only the pages left.
        stays_mapped: bool,
    },
    /// The second half of a move.
    MoveFinished {
        /// The address at which the matching `MoveStarted` range began.
        from: u64,
        /// Where it is now.
        range: AddrRange,
    },
    /// The mapping that ends where this range starts grew over it.
    Extended(AddrRange),
    /// Pages were given back, and the mappings stay.
    Discarded(AddrRange),
    /// The kernel was asked to bring pages in.
    Populated(AddrRange),
    /// The kernel was asked to use huge pages here, or not to.
    HugePages(AddrRange, bool),
    /// A sampled page fault.
    Touched {
        /// The address that faulted.
        address: u64,
        /// How many faults this one stands for.
        weight: u64,
    },
    /// A sampled allocation.
    Allocated {
        /// The block.
        address: u64,
        /// The bytes asked for.
        size: u64,
        /// It was chosen with probability `min(1, size / interval)`.
        interval: u64,
        /// Whether its free will be reported.
        tracked: bool,
    },
    /// A sampled block was freed.
    Freed {
        /// The block.
        address: u64,
        /// The thread that freed it.
        tid: u32,
    },
    /// The block that this thread last reported as freed lives on, because its realloc failed.
    ReallocFailed {
        /// The block.
        address: u64,
        /// The thread.
        tid: u32,
    },
    /// The allocator's own headers show that a sampled block is gone.
    FoundFreed {
        /// The block.
        address: u64,
        /// When it was allocated, in case the address has been handed out again.
        born: u64,
    },
    /// The first bytes of a sampled block were read.
    Inspected {
        /// The block.
        address: u64,
        /// It was allocated no later than this, in case the address has been handed out again.
        born_by: u64,
        /// What the bytes were.
        fingerprint: Fingerprint,
    },
    /// From here on every free is seen.
    Watched,
    /// From here on frees are not seen.
    Unwatched,
    /// A thread wrote to a counter that is watched.
    Counted {
        /// The counter.
        address: u64,
        /// What it is now.
        value: u32,
    },
    /// A CPU sample.
    Ran,
    /// The process became another program, and all its memory is gone.
    Executed,
    /// The process ended.
    Exited {
        /// Whether the kernel killed it for lack of memory.
        oom_killed: bool,
    },
}

/// The address space as one census found it. The process keeps running during a census, so this is not an atomic
/// snapshot.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MemoryScan {
    /// When the reading began.
    pub started: u64,
    /// The mappings, in address order.
    pub areas: Vec<Area>,
    /// The pages in RAM, in address order.
    pub resident: Vec<AddrRange>,
}

/// A mapping, or the part of it that one owner has, in a [`MemoryScan`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Area {
    /// The addresses.
    pub range: AddrRange,
    /// Anything but `PROT_NONE`.
    pub accessible: bool,
    /// Backed by no file.
    pub anonymous: bool,
    /// Whether a fault here may bring a transparent huge page.
    pub huge: bool,
    /// In a private file mapping, the resident pages that were written to and so are copies, in address order.
    pub copied: Option<Vec<AddrRange>>,
    /// The owner of the memory.
    pub owner: Owner,
    /// What to call it when no stack is known.
    pub name: String,
}
