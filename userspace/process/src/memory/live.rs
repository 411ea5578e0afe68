//! The memory of a running process, read only where `/proc/PID/pagemap` shows that no fault will follow.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use super::mapped_files::MappedFiles;
use super::pagemap::PagemapEntry;
use super::reader::{Page, TargetMemory};
use crate::handle::Process;
use crate::host::page_size;

/// How many pages are looked up at once. They are copied straight afterwards, so that few can leave RAM in between.
const BATCH: usize = 64;

/// The memory of the program that a process ran when this was opened. After an exec or an exit, every read fails.
#[derive(Debug)]
pub struct LiveMemory {
    mem: File,
    pagemap: File,
    files: MappedFiles,
    reads_out_of_reach: AtomicU64,
}

impl Process {
    /// Opens its memory for reading.
    pub fn memory(&self) -> io::Result<LiveMemory> {
        Ok(LiveMemory {
            mem: self.open_proc("mem")?,
            pagemap: self.open_proc("pagemap")?,
            files: MappedFiles::new(self.clone()),
            reads_out_of_reach: AtomicU64::new(0),
        })
    }
}

impl LiveMemory {
    /// Whether the process has exited or runs another program.
    pub fn is_gone(&self) -> bool {
        matches!(self.pagemap.read_at(&mut [0; 8], 0), Ok(0))
    }

    /// How many reads have ended at a page that was [`Page::OutOfReach`]. It tells swap from a bad pointer.
    pub fn reads_out_of_reach(&self) -> u64 {
        self.reads_out_of_reach.load(Ordering::Relaxed)
    }

    /// Like [`TargetMemory::read`], but a page that cannot be read becomes zeros. A stack has such holes wherever a
    /// large local array is unused. Returns the length up to the last byte that could be read.
    pub fn read_across_holes(&self, address: u64, buffer: &mut [u8]) -> usize {
        buffer.fill(0);
        let mut done = 0;
        let mut end = 0;
        while done < buffer.len() {
            let count = self.read(address.wrapping_add(done as u64), &mut buffer[done..]);
            done += count;
            if count > 0 {
                end = done;
            }
            done += (page_size() - address.wrapping_add(done as u64) % page_size()) as usize;
        }
        end
    }

    /// The state of the page at `address`, and how many of the next `length` bytes are known to share it.
    fn run_at(&self, address: u64, length: usize) -> (Page, usize) {
        let page_size = page_size() as usize;
        let offset = address as usize % page_size;
        let mut entries = [[0; 8]; BATCH];
        let wanted = &mut entries[..(offset + length).div_ceil(page_size).min(BATCH)];
        let bytes_read = self.pagemap.read_at(wanted.as_flattened_mut(), address / page_size as u64 * 8).unwrap_or(0);
        let mut states = wanted[..bytes_read / 8].iter().map(|entry| PagemapEntry::from_bytes(*entry).page());
        let Some(first) = states.next() else {
            // `pagemap` also gives an empty read for an address beyond user space.
            return (if self.is_gone() { Page::OutOfReach } else { Page::Absent }, length);
        };
        let pages = 1 + states.take_while(|&state| state == first).count();
        (first, length.min(pages * page_size - offset))
    }
}

impl TargetMemory for LiveMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len() {
            let at = address.wrapping_add(done as u64);
            let (state, length) = self.run_at(at, buffer.len() - done);
            let run = &mut buffer[done..done + length];
            let count = match state {
                Page::Present => self.read_present(at, run),
                Page::Absent => self.files.read(at, run),
                Page::OutOfReach => {
                    self.reads_out_of_reach.fetch_add(1, Ordering::Relaxed);
                    0
                }
            };
            if count == 0 {
                break;
            }
            done += count;
        }
        done
    }

    fn read_sparse(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        let mut unknown = 0;
        while done < buffer.len() {
            let at = address.wrapping_add(done as u64);
            let (state, length) = self.run_at(at, buffer.len() - done);
            let run = &mut buffer[done..done + length];
            let count = match state {
                Page::Present => self.read_present(at, run),
                Page::Absent => self.files.read(at, run),
                Page::OutOfReach => 0,
            };
            run[count..].fill(0);
            if state != Page::Absent {
                unknown += length - count;
            }
            done += length;
        }
        unknown
    }

    fn page(&self, address: u64) -> Page {
        self.run_at(address, 1).0
    }

    fn read_present(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.mem.read_at(buffer, address).unwrap_or(0)
    }
}
