//! What the first page of a program or a library says about it.

use std::ops::Range;

use object::LittleEndian as Little;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

use super::segments::{ADDRESS_LIMIT, Access};

/// The headers of an ELF file. Its ranges count from the start of its first mapping, and are in whole pages.
#[derive(Debug, Clone)]
pub(super) struct Image {
    pub build_id: Option<Vec<u8>>,
    /// Whether it can lie at any address, and needs no loader.
    pub is_static_pie: bool,
    segments: Vec<(Range<u64>, Access)>,
    /// What the loader writes to and then protects.
    relocated: Range<u64>,
}

impl Image {
    pub fn parse(page: &[u8], page_size: u64) -> Option<Self> {
        let header = FileHeader64::<Little>::parse(page).ok()?;
        let headers = header.program_headers(Little, page).ok()?;
        let of_type = |wanted| headers.iter().filter(move |header| header.p_type(Little) == wanted);
        let floor = |address: u64| address - address % page_size;
        let base = floor(of_type(elf::PT_LOAD).next()?.p_vaddr(Little));
        let range_of = |header: &ProgramHeader64<Little>| {
            let start = header.p_vaddr(Little).checked_sub(base)?;
            let end = start.checked_add(header.p_memsz(Little)).filter(|&end| end < ADDRESS_LIMIT)?;
            Some(floor(start)..end)
        };
        let segments = of_type(elf::PT_LOAD).filter_map(|header| {
            let range = range_of(header)?;
            Some((range.start..range.end.next_multiple_of(page_size), Access::of(header)))
        });
        let relocated = of_type(elf::PT_GNU_RELRO).find_map(range_of).unwrap_or_default();
        Some(Self {
            build_id: headers.iter().find_map(|header| build_id(header, page)),
            is_static_pie: header.e_type(Little) == elf::ET_DYN && of_type(elf::PT_INTERP).next().is_none(),
            segments: segments.collect(),
            relocated: relocated.start..floor(relocated.end),
        })
    }

    /// All that the loader maps for it, its zero-filled data included.
    pub fn size(&self) -> u64 {
        self.segments.iter().map(|(range, _)| range.end).max().unwrap_or(0)
    }

    /// The access that the page at `place` has while the file is being loaded.
    pub fn first_access(&self, place: u64) -> Access {
        self.segments.iter().rfind(|(range, _)| range.contains(&place)).map(|&(_, access)| access).unwrap_or_default()
    }

    /// The access that it has afterwards.
    pub fn access(&self, place: u64) -> Access {
        if self.relocated.contains(&place) { Access::READ_ONLY } else { self.first_access(place) }
    }
}

fn build_id(header: &ProgramHeader64<Little>, page: &[u8]) -> Option<Vec<u8>> {
    let mut notes = header.notes(Little, page).ok()??;
    while let Ok(Some(note)) = notes.next() {
        if note.name() == elf::ELF_NOTE_GNU && note.n_type(Little) == elf::NT_GNU_BUILD_ID {
            return Some(note.desc().to_vec());
        }
    }
    None
}
