//! A target as the readers of its heaps see it, whether it is running or comes from a core file.

use std::fs::File;
use std::io;
use std::ops::Range;

use crate::handle::Process;
use crate::host::page_size;
use crate::maps::Mapping;
use crate::memory::TargetMemory;

/// Opens the files that a target has mapped.
pub trait FileSource {
    /// Opens the file behind `mapping`.
    fn open_mapped(&self, mapping: &Mapping) -> io::Result<File>;
}

impl FileSource for Process {
    fn open_mapped(&self, mapping: &Mapping) -> io::Result<File> {
        Process::open_mapped(self, mapping)
    }
}

/// The source for a made-up target, which has no files.
pub struct NoFiles;

impl FileSource for NoFiles {
    fn open_mapped(&self, _: &Mapping) -> io::Result<File> {
        Err(io::ErrorKind::NotFound.into())
    }
}

/// A target during one reading of its heaps.
#[derive(Clone, Copy)]
pub struct TargetView<'a> {
    /// Its memory.
    pub memory: &'a dyn TargetMemory,
    /// Its mappings, in order. For a core file, their usage is what it holds of them.
    pub mappings: &'a [Mapping],
    /// The sorted, disjoint runs of its pages that were in RAM when the reading began, or that a core file holds.
    pub resident: &'a [Range<u64>],
    /// Its mapped files.
    pub files: &'a dyn FileSource,
    /// The size of its pages.
    pub page_size: u64,
    /// The inode of its program.
    pub program_inode: Option<u64>,
    /// The process itself if it is running, so that a reader can wait for it to finish a call.
    pub running: Option<&'a Process>,
}

impl Process {
    /// This process as a target, with the `mappings` and the `resident` runs that were just read.
    pub fn view<'a>(
        &'a self,
        memory: &'a dyn TargetMemory,
        mappings: &'a [Mapping],
        resident: &'a [Range<u64>],
    ) -> TargetView<'a> {
        let program_inode = self.program_id().map(|file| file.inode).ok();
        TargetView {
            memory,
            mappings,
            resident,
            files: self,
            page_size: page_size(),
            program_inode,
            running: Some(self),
        }
    }
}

impl<'a> TargetView<'a> {
    /// A made-up target, for tests and fuzzers.
    pub fn of_fake(memory: &'a dyn TargetMemory, mappings: &'a [Mapping], resident: &'a [Range<u64>]) -> Self {
        Self { memory, mappings, resident, files: &NoFiles, page_size: 4096, program_inode: None, running: None }
    }

    /// The mapping that holds `address`.
    pub fn mapping_at(&self, address: u64) -> Option<&'a Mapping> {
        let index = self.mappings.partition_point(|mapping| mapping.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.contains(address))
    }

    /// Whether `mapping` is of the program's own file.
    pub fn is_program(&self, mapping: &Mapping) -> bool {
        self.program_inode == Some(mapping.file.inode)
    }
}
