//! The sizes of the kernel side's ring and tables.

use memsampler_process::is_disabled;

/// The most processes that can be followed at once: by the agent, and otherwise.
const MAX_SHARED_PROCESSES: u32 = 4096;
const MAX_PROCESSES: u32 = 1024;
/// The most threads of one process that have an entry in the table of threads.
const MAX_OWN_THREADS: u32 = 16 << 10;
/// Where every entry is allocated in advance, a larger table of blocks would take over 100 MB.
const MAX_PREALLOCATED_BLOCKS: u32 = 1 << 20;

/// How much kernel memory to set aside.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Capacity {
    /// For one process with adaptive sampling.
    Usual,
    /// For one process with a fixed sampling interval, which cannot widen under load.
    Large,
    /// For many processes, none of which may take all.
    Shared,
    /// For the descendants of a command, each of which is held until its probes are on.
    Descendants,
}

/// The number of entries in each table, and the bytes of the ring.
pub(crate) struct TableSizes {
    pub(crate) ring_bytes: u32,
    pub(crate) blocks: u32,
    pub(crate) processes: u32,
    pub(crate) threads: u32,
    /// This field and the next two divide the table of threads among processes, as `ebpf/threads.h` describes.
    pub(crate) reserved_threads: u32,
    pub(crate) max_own_threads: u32,
    pub(crate) max_common_threads: u32,
}

impl Capacity {
    /// About how much memory memsampler needs in all.
    pub fn bytes(self) -> u64 {
        match self {
            Self::Usual | Self::Shared | Self::Descendants => 80 << 20,
            Self::Large => 200 << 20,
        }
    }

    pub(crate) fn table_sizes(self, preallocates_blocks: bool) -> TableSizes {
        let (ring_bytes, mut blocks) = match self {
            Self::Usual => (16 << 20, 256 << 10),
            Self::Shared => (16 << 20, 1 << 20),
            Self::Descendants => (32 << 20, 1 << 20),
            Self::Large => (64 << 20, 4 << 20),
        };
        if preallocates_blocks {
            blocks = blocks.min(MAX_PREALLOCATED_BLOCKS);
        }
        let has_many_processes = matches!(self, Self::Shared | Self::Descendants);
        let mut threads = if has_many_processes { 4 * MAX_OWN_THREADS } else { MAX_OWN_THREADS };
        let mut processes = if self == Self::Shared { MAX_SHARED_PROCESSES } else { MAX_PROCESSES };
        if is_disabled("large-tables") {
            blocks = 1024;
            threads = 64;
            processes = 4;
        }
        // Half of the table is kept for the first few threads of each process.
        let max_common_threads = if has_many_processes { threads / 2 } else { threads };
        TableSizes {
            ring_bytes,
            blocks,
            processes,
            threads,
            reserved_threads: (threads - max_common_threads) / processes,
            max_own_threads: MAX_OWN_THREADS,
            max_common_threads,
        }
    }
}
