//! Rebuilds a process's mappings from a core's segments and its list of files. Only the kernel gives each mapping one
//! segment. The other writers leave mappings out, and createdump also splits and joins them.

use std::ops::Range;

use super::dump::{Dump, Writer};
use super::files::{CoreFiles, file_id};
use super::image::Image;
use super::notes::FileRange;
use super::segments::{Access, Segment};
use crate::maps::Mapping;

/// What the bytes of a mapping are that the core lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Omitted {
    /// Never written, or out of the program's own reach.
    Untouched,
    /// The same as in the mapped file.
    InFile,
    Unknown,
}

pub(super) struct Region {
    pub mapping: Mapping,
    pub omitted: Omitted,
    /// Whether the program or its loader could write to it.
    pub was_writable: bool,
}

impl Region {
    pub fn anonymous(range: Range<u64>, access: Access, omitted: Omitted) -> Self {
        let Access { readable, writable, executable } = access;
        let mapping =
            Mapping { start: range.start, end: range.end, readable, writable, executable, ..Mapping::default() };
        Self { mapping, omitted, was_writable: writable }
    }

    pub fn range(&self) -> Range<u64> {
        self.mapping.start..self.mapping.end
    }
}

/// A program or a library where the loader put it.
struct Loaded<'a> {
    extent: Range<u64>,
    file: usize,
    image: &'a Image,
}

struct Layout<'a> {
    dump: &'a Dump,
    files: &'a CoreFiles,
    /// Sorted and disjoint.
    loaded: Vec<Loaded<'a>>,
    /// Whether the writer stored every private mapping that was written to. `coredump_filter` can turn that off.
    stores_written: bool,
}

/// The mappings in order, without their usage or the names that the kernel gives to anonymous ones.
pub(super) fn regions(dump: &Dump, files: &CoreFiles) -> Vec<Region> {
    let has_stack = dump
        .notes
        .threads
        .iter()
        .any(|thread| dump.declared_bytes(thread.stack_pointer..thread.stack_pointer.saturating_add(1)) > 0);
    let stores_written = has_stack && matches!(dump.writer, Writer::Kernel | Writer::Gcore);
    let layout = Layout { dump, files, loaded: loaded(dump, files), stores_written };
    let mut regions: Vec<Region> = dump.notes.files.iter().map(|entry| layout.of_file(entry)).collect();
    for segment in &dump.segments {
        let pieces = outside_files(&dump.notes.files, segment.range.clone());
        regions.extend(pieces.into_iter().map(|piece| layout.of_anonymous(piece, segment)));
    }
    regions.sort_by_key(|region| region.mapping.start);
    regions
}

fn loaded<'a>(dump: &Dump, files: &'a CoreFiles) -> Vec<Loaded<'a>> {
    let mut list: Vec<Loaded<'a>> = Vec::new();
    let entries = &dump.notes.files;
    for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.offset == 0) {
        let Some(image) = &files.list[entry.file].image else { continue };
        let extent = entry.range.start..entry.range.start + image.size();
        // A program that maps an ELF file only to read it does so in one piece.
        let has_more =
            entries.get(index + 1).is_some_and(|next| next.file == entry.file && next.range.end <= extent.end);
        if has_more && list.last().is_none_or(|last| last.extent.end <= extent.start) {
            list.push(Loaded { extent, file: entry.file, image });
        }
    }
    list
}

fn outside_files(files: &[FileRange], range: Range<u64>) -> Vec<Range<u64>> {
    let later = &files[files.partition_point(|entry| entry.range.end <= range.start)..];
    let mut pieces = Vec::new();
    let mut start = range.start;
    for entry in later.iter().take_while(|entry| entry.range.start < range.end) {
        pieces.push(start..entry.range.start);
        start = entry.range.end;
    }
    pieces.push(start..range.end);
    pieces.retain(|piece| !piece.is_empty());
    pieces
}

impl Layout<'_> {
    fn loaded_around(&self, range: &Range<u64>) -> Option<&Loaded<'_>> {
        let found = self.loaded.get(self.loaded.partition_point(|loaded| loaded.extent.end <= range.start))?;
        (found.extent.start <= range.start && range.end <= found.extent.end).then_some(found)
    }

    /// The kernel omits an untouched mapping just as it does one with `MADV_DONTDUMP`. The former is assumed only for
    /// reserved space and for a library's zero-filled data.
    fn of_anonymous(&self, range: Range<u64>, segment: &Segment) -> Region {
        let is_skipped = self.stores_written && segment.declared_end == segment.range.start;
        let is_untouched = is_skipped && (segment.access == Access::default() || self.loaded_around(&range).is_some());
        Region::anonymous(range, segment.access, if is_untouched { Omitted::Untouched } else { Omitted::Unknown })
    }

    fn of_file(&self, entry: &FileRange) -> Region {
        let file = &self.files.list[entry.file];
        let loaded = self.loaded_around(&entry.range).filter(|loaded| loaded.file == entry.file);
        let place = loaded.map(|loaded| (loaded.image, entry.range.start - loaded.extent.start));
        let listed = self.dump.segments_within(entry.range.clone()).first().map(|segment| segment.access);
        let known = listed.or(place.map(|(image, place)| image.access(place)));
        let is_reserved = self.dump.writer == Writer::Full || file.is_shared_memory();
        let access = known.unwrap_or(if is_reserved { Access::default() } else { Access::READ_ONLY });
        let was_writable = access.writable || place.is_some_and(|(image, place)| image.first_access(place).writable);

        let declared = self.dump.declared_bytes(entry.range.clone());
        let is_skipped = self.stores_written && declared < entry.range.end - entry.range.start;
        let is_unchanged = match place {
            Some(_) => !was_writable || is_skipped,
            // A writable mapping that was skipped may be shared, and then its file has gone on changing.
            None => !was_writable && (is_skipped || (self.dump.writer == Writer::Selective && known.is_some())),
        };
        let omitted = if is_unchanged && file.is_found() { Omitted::InFile } else { Omitted::Unknown };
        let Region { mapping, .. } = Region::anonymous(entry.range.clone(), access, omitted);
        let mapping = Mapping {
            shared: file.is_shared_memory(),
            offset: entry.offset,
            file: file_id(entry.file),
            name: file.name.clone(),
            ..mapping
        };
        Region { mapping, omitted, was_writable }
    }
}
