//! Which pages of a core stand for pages that were in RAM.
//!
//! The kernel leaves a hole in the file for each page that was never written. A pipe or a copy fills the holes with
//! zeros, and the other writers store zeros from the start. So where there are no holes, pages of zeros are left out.
//! A file's constants and code are left out too: some writers store them whole, and others not at all.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::SeekFrom;

use super::dump::{Dump, Writer};
use super::error::CoreError;
use super::layout::Region;
use super::segments::Segment;

/// This many runs take 64 MB. A process has more only if it touches every other page of over 32 GB.
const MAX_RUNS: usize = 4 << 20;
const PIECE: u64 = 256 << 10;

/// Gives the sorted runs of resident pages, and sets each mapping's usage.
pub(super) fn measure(dump: &Dump, regions: &mut [Region]) -> Result<Vec<Range<u64>>, CoreError> {
    let has_holes = rustix::fs::seek(&dump.file, SeekFrom::Hole(0)).is_ok_and(|hole| hole < dump.length);
    let mut finder = Finder {
        dump,
        runs: Vec::new(),
        bytes: 0,
        data: 0..0,
        buffer: vec![0; PIECE as usize],
        zeros: vec![0; dump.page_size as usize],
    };
    for region in regions {
        let is_anonymous = region.mapping.is_anonymous();
        // Dumping shared memory faults all of it in.
        let drops_zeros = region.mapping.shared || (is_anonymous && !(has_holes && dump.writer == Writer::Kernel));
        let range = counted_range(region, dump.page_size);
        for segment in dump.segments_within(range.clone()) {
            finder.add_held(
                segment,
                segment.range.start.max(range.start)..segment.held_end.min(range.end),
                drops_zeros,
            )?;
        }
        let mapping = &mut region.mapping;
        mapping.usage.resident = std::mem::take(&mut finder.bytes);
        if is_anonymous || (region.was_writable && !mapping.shared) {
            mapping.usage.anonymous = mapping.usage.resident;
        }
        // gcore calls every mapping readable, guards and reservations too.
        let is_blank = is_anonymous && mapping.usage.resident == 0 && !mapping.writable && !mapping.executable;
        mapping.readable &= !(is_blank && dump.writer == Writer::Gcore);
    }
    Ok(finder.runs)
}

/// Of a file that cannot have been written to only the first page counts, by which a census knows a library.
fn counted_range(region: &Region, page_size: u64) -> Range<u64> {
    let mapping = &region.mapping;
    if !mapping.is_private_file() || region.was_writable {
        return region.range();
    }
    mapping.start..mapping.start + if mapping.offset == 0 { page_size } else { 0 }
}

struct Finder<'a> {
    dump: &'a Dump,
    runs: Vec<Range<u64>>,
    /// What was added since the last mapping.
    bytes: u64,
    /// The stretch of the file that was last found to have no hole.
    data: Range<u64>,
    buffer: Vec<u8>,
    zeros: Vec<u8>,
}

impl Finder<'_> {
    fn add_held(&mut self, segment: &Segment, range: Range<u64>, drops_zeros: bool) -> Result<(), CoreError> {
        let page = self.dump.page_size;
        let offset_of = |address: u64| segment.offset + (address - segment.range.start);
        let address_of = |offset: u64| segment.range.start.saturating_add(offset - segment.offset);
        let end = range.end - range.end % page;
        let mut start = range.start;
        while start < end {
            let Some(data) = self.next_data(offset_of(start)) else { break };
            let first = address_of(data.start).min(end);
            let pages = first - first % page..address_of(data.end).min(end).next_multiple_of(page);
            if drops_zeros {
                self.add_nonzero(pages.clone(), offset_of(pages.start))?;
            } else {
                self.add(pages.clone())?;
            }
            start = pages.end;
        }
        Ok(())
    }

    /// The first stretch of the file from `offset` on that is no hole.
    fn next_data(&mut self, offset: u64) -> Option<Range<u64>> {
        if self.data.contains(&offset) {
            return Some(offset..self.data.end);
        }
        let start = match rustix::fs::seek(&self.dump.file, SeekFrom::Data(offset)) {
            Err(rustix::io::Errno::NXIO) => return None,
            found => found.unwrap_or(offset).max(offset),
        };
        let end = rustix::fs::seek(&self.dump.file, SeekFrom::Hole(start)).ok().filter(|&end| end > start);
        self.data = start..end.unwrap_or(u64::MAX);
        Some(self.data.clone())
    }

    /// `offset` is where `range` begins in the file.
    fn add_nonzero(&mut self, range: Range<u64>, offset: u64) -> Result<(), CoreError> {
        let page = self.zeros.len();
        for start in range.clone().step_by(PIECE as usize) {
            let length = PIECE.min(range.end - start) as usize;
            let piece = &mut self.buffer[..length];
            self.dump.file.read_exact_at(piece, offset + (start - range.start))?;
            for place in (0..length).step_by(page) {
                if self.buffer[place..place + page] != self.zeros {
                    self.add(start + place as u64..start + (place + page) as u64)?;
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, run: Range<u64>) -> io::Result<()> {
        self.bytes += run.end - run.start;
        let is_full = self.runs.len() >= MAX_RUNS;
        match self.runs.last_mut() {
            _ if run.is_empty() => {}
            Some(last) if last.end == run.start => last.end = run.end,
            _ if is_full => {
                return Err(io::Error::other(format!("its pages lie in more than {MAX_RUNS} separate runs")));
            }
            _ => self.runs.push(run),
        }
        Ok(())
    }
}
