//! The memory of a core's process: from the core, or else from a mapped file that must have the same bytes.

use std::os::unix::fs::FileExt;

use super::dump::{Dump, Writer};
use super::files::CoreFiles;
use super::layout::Omitted;
use crate::maps::Mapping;
use crate::memory::{Page, TargetMemory};

pub(super) struct CoreMemory {
    pub dump: Dump,
    pub files: CoreFiles,
    pub mappings: Vec<Mapping>,
    /// For each of `mappings`, what the bytes are that the core lacks.
    pub omitted: Vec<Omitted>,
}

impl CoreMemory {
    fn mapping_at(&self, address: u64) -> Option<(&Mapping, Omitted)> {
        let index = self.mappings.partition_point(|mapping| mapping.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.contains(address)).map(|found| (found, self.omitted[index]))
    }

    /// Reads up to the end of the mapping, or to the next page that the core has.
    fn read_file(&self, address: u64, buffer: &mut [u8]) -> Option<usize> {
        let (mapping, _) = self.mapping_at(address).filter(|&(_, omitted)| omitted == Omitted::InFile)?;
        let mut starts = self.dump.segments_within(address..mapping.end).iter().map(|segment| segment.range.start);
        let end = starts.find(|&start| start > address).unwrap_or(mapping.end);
        let length = (buffer.len() as u64).min(end - address) as usize;
        self.files.cached(mapping)?.read_at(&mut buffer[..length], mapping.offset + (address - mapping.start)).ok()
    }
}

impl TargetMemory for CoreMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len() {
            let at = address.wrapping_add(done as u64);
            let rest = &mut buffer[done..];
            match self.dump.read_held(at, rest).or_else(|| self.read_file(at, rest)) {
                None | Some(0) => break,
                Some(count) => done += count,
            }
        }
        done
    }

    fn page(&self, address: u64) -> Page {
        match self.mapping_at(address) {
            _ if self.dump.holder_of(address).is_some() => Page::Present,
            Some((_, Omitted::Untouched | Omitted::InFile)) => Page::Absent,
            // Only these writers list all that could be read.
            None if matches!(self.dump.writer, Writer::Kernel | Writer::Full) => Page::Absent,
            Some((_, Omitted::Unknown)) | None => Page::OutOfReach,
        }
    }
}
