//! The layout of the ring, which `docs/reference/span-ring.md` describes and `c/memsampler.c` repeats. memsampler reads it by this.
#![allow(missing_docs, reason = "docs/reference/span-ring.md explains each field")]

use std::sync::atomic::AtomicU64;

pub const FILE_NAME: &std::ffi::CStr = c"memsampler-spans";
/// Its last byte is the version.
pub const MAGIC: u64 = u64::from_le_bytes(*b"\0MSSPAN1");
pub const TYPES: usize = 1024;
pub const LANES: usize = 2048;
pub const BLOCKS: usize = 4096;
pub const MAX_DEPTH: usize = 24;
pub const MAX_VALUES: usize = 8;
/// Of all the texts in one record.
pub const MAX_TEXT_BYTES: usize = 600;
pub const TYPE_WORDS: usize = 31;
pub const BLOCK_ROOM: usize = 124;

/// What a change and an open span add to a lane's state.
pub const STEP: u64 = 1 << 32;
pub const LEVEL: u64 = 1 << 16;

pub const SYNC: u8 = 1;
pub const BEGIN: u8 = 2;
pub const END: u8 = 3;
pub const EVENT: u8 = 4;

pub const NUMBER: u8 = 1;
pub const REAL: u8 = 2;
pub const TEXT: u8 = 3;
/// In the first word of a text that did not fit.
pub const CUT: u64 = 0x100;

/// Nothing but atomic words, so that any bytes are a valid one.
#[repr(C)]
pub struct Ring {
    pub header: Header,
    /// Type 1 is the first.
    pub types: [TypeEntry; TYPES - 1],
    pub lanes: [Lane; LANES],
    pub blocks: [Block; BLOCKS],
}

#[repr(C)]
pub struct Header {
    pub magic: AtomicU64,
    pub pid: AtomicU64,
    pub listen_until: AtomicU64,
    /// Every span reads the words above, so those that change often are on other cache lines.
    padding: [AtomicU64; 13],
    pub claims: AtomicU64,
    pub types: AtomicU64,
    pub lanes: AtomicU64,
    pub refused_types: AtomicU64,
    pub refused_threads: AtomicU64,
    pub too_deep: AtomicU64,
    pub unmatched_ends: AtomicU64,
    spare: [AtomicU64; 9],
}

#[repr(C)]
pub struct TypeEntry {
    pub length: AtomicU64,
    pub text: [AtomicU64; TYPE_WORDS],
}

#[repr(C)]
pub struct Lane {
    pub thread: AtomicU64,
    pub state: AtomicU64,
    pub block: AtomicU64,
    pub recorded: AtomicU64,
    spare: [AtomicU64; 4],
    pub open: [AtomicU64; MAX_DEPTH],
}

#[repr(C)]
pub struct Block {
    pub free_from: AtomicU64,
    pub claim: AtomicU64,
    pub previous: AtomicU64,
    pub used: AtomicU64,
    pub words: [AtomicU64; BLOCK_ROOM],
}

impl Ring {
    /// Where the block with this claim is, unless a later one has taken its place.
    #[inline]
    pub fn block(&self, claim: u64) -> &Block {
        &self.blocks[claim as usize % BLOCKS]
    }
}

/// The count of changes in a lane's state, or the one that made an open span or a record.
#[inline]
pub fn count_of(word: u64) -> u32 {
    (word >> 32) as u32
}

/// The open spans in a lane's state, or those around an open span.
#[inline]
pub fn depth_of(state: u64) -> usize {
    usize::from((state >> 16) as u16).min(MAX_DEPTH)
}

/// What stands for an open span in a lane.
#[inline]
pub fn entry(count: u32, depth: usize, kind: u16) -> u64 {
    u64::from(count) << 32 | (depth as u64) << 16 | u64::from(kind)
}

/// The first word of a record.
#[inline]
pub fn first_word(kind: u8, length: usize, argument: u16, count: u32) -> u64 {
    u64::from(kind) | (length as u64) << 8 | u64::from(argument) << 16 | u64::from(count) << 32
}
