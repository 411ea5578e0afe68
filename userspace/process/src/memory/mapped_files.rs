//! Reads absent pages from the files behind them. The page cache that this fills is charged to memsampler.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use super::tmpfs;
use crate::handle::Process;
use crate::lock::lock;
use crate::maps::{FileId, Mapping};

/// A reader works on few files at a time, such as a JVM's library and its class archives.
const MAX_OPEN_FILES: usize = 4;

#[derive(Debug)]
pub(super) struct MappedFiles {
    process: Process,
    /// The open files, with the oldest first.
    open: Mutex<VecDeque<Arc<OpenFile>>>,
}

#[derive(Debug)]
struct OpenFile {
    id: FileId,
    file: File,
    is_tmpfs: bool,
}

impl MappedFiles {
    pub(super) fn new(process: Process) -> Self {
        Self { process, open: Mutex::default() }
    }

    /// Reads up to the end of the mapping at `address`. It gives 0 where no regular file is mapped.
    pub(super) fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.try_read(address, buffer).unwrap_or(0)
    }

    fn try_read(&self, address: u64, buffer: &mut [u8]) -> Option<usize> {
        let mapping = lock(&self.process.mapping_cache).file_mapping_at(
            address,
            |mapping| is_still_mapped(&self.process, mapping),
            || self.process.maps().unwrap_or_default(),
        )?;
        let open = self.open(&mapping)?;
        let offset = mapping.offset.checked_add(address - mapping.start)?;
        let mut length = buffer.len().min((mapping.end - address) as usize);
        if open.is_tmpfs {
            length = tmpfs::bytes_in_ram(&open.file, offset, length);
        }
        // tmpfs fetches the page at `offset` even for a read of no bytes.
        if length == 0 {
            return None;
        }
        open.file.read_at(&mut buffer[..length], offset).ok()
    }

    fn open(&self, mapping: &Mapping) -> Option<Arc<OpenFile>> {
        if let Some(known) = lock(&self.open).iter().find(|open| open.id == mapping.file) {
            return Some(known.clone());
        }
        let file = self.process.open_mapped(mapping).ok()?;
        let new = Arc::new(OpenFile { id: mapping.file, is_tmpfs: tmpfs::contains(&file), file });
        let mut open = lock(&self.open);
        if open.len() >= MAX_OPEN_FILES {
            open.pop_front();
        }
        open.push_back(new.clone());
        Some(new)
    }
}

/// Whether a file of the same name still has exactly these addresses.
fn is_still_mapped(process: &Process, mapping: &Mapping) -> bool {
    let link = format!("map_files/{:x}-{:x}", mapping.start, mapping.end);
    match rustix::fs::readlinkat(&process.dir, link, Vec::new()) {
        Ok(path) => path.to_string_lossy() == mapping.name,
        // Only the main thread has these links. Once it has exited, the cached mapping is trusted until the list
        // expires.
        Err(_) => process.has_lost_main_thread(),
    }
}
