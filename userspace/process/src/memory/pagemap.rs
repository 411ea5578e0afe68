//! Entries of `/proc/PID/pagemap`, which the kernel's `Documentation/admin-guide/mm/pagemap.rst` describes.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::reader::Page;
use crate::host::page_size;

const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const FILE_BACKED: u64 = 1 << 61;
/// A guard page also has the bit of a page in swap.
const GUARD: u64 = 1 << 58;
const FRAME_NUMBER: u64 = (1 << 55) - 1;

/// What the kernel says about one page.
#[derive(Debug, Clone, Copy)]
pub struct PagemapEntry(u64);

impl PagemapEntry {
    /// Takes the eight bytes that the file has for each page.
    pub fn from_bytes(bytes: [u8; 8]) -> Self {
        Self(u64::from_ne_bytes(bytes))
    }

    /// Reads the entry of the page at `address`.
    pub fn read(pagemap: &File, address: u64) -> Option<Self> {
        let mut bytes = [0; 8];
        pagemap.read_exact_at(&mut bytes, address / page_size() * 8).ok()?;
        Some(Self::from_bytes(bytes))
    }

    /// Whether the page is in RAM.
    pub fn is_present(self) -> bool {
        self.0 & PRESENT != 0
    }

    /// Whether the page is a file's, or shared memory.
    pub fn is_file_backed(self) -> bool {
        self.0 & FILE_BACKED != 0
    }

    /// The frame that holds a present page. Only a reader with `CAP_SYS_ADMIN` is told.
    pub fn frame(self) -> Option<u64> {
        Some(self.0 & FRAME_NUMBER).filter(|&frame| frame != 0 && self.is_present())
    }

    pub(super) fn page(self) -> Page {
        if self.is_present() {
            Page::Present
        } else if self.0 & (SWAPPED | GUARD) == SWAPPED {
            Page::OutOfReach
        } else {
            Page::Absent
        }
    }
}
