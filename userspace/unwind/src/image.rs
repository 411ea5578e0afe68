//! A file that is mapped as code.

use std::fs::File;
use std::sync::Arc;

use framehop::{ExplicitModuleSectionInfo, Module};
use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use memsampler_facts::AddrRange;
use memsampler_process::{Binary, FileSource, Mapping, Process};
use object::Object;
use object::elf::{PF_X, PT_LOAD};
use object::read::elf::ProgramHeader;

use crate::file::{CodeFile, Elf, Tables};

/// Linkers write 8 to 32 bytes.
const MAX_BUILD_ID: usize = 64;

/// One executable mapping of a file, which stays open so that it can be read after the process has gone.
#[derive(Debug)]
pub struct Image {
    /// Where and what.
    pub mapping: Mapping,
    /// The file.
    pub file: Arc<File>,
    /// What kind of code it holds.
    pub format: Format,
    /// The GNU build id, or nothing.
    pub build_id: Vec<u8>,
    shared: Arc<CodeFile>,
    process: Option<Arc<Process>>,
}

/// What kind of code an [`Image`] holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Native code.
    Elf {
        /// The address in the process less the address in the file's own headers.
        bias: u64,
    },
    /// Managed code that was compiled ahead of time, in a file of its own or appended to the program.
    Precompiled,
}

impl Image {
    pub(crate) fn new(mapping: Mapping, shared: Arc<CodeFile>, process: Option<Arc<Process>>) -> Self {
        let file = shared.file.clone();
        let (format, build_id) = describe_elf(&mapping, &file).unwrap_or((Format::Precompiled, Vec::new()));
        Self { mapping, file, format, build_id, shared, process }
    }

    /// The image of a target that is not running, if `mapping` is of a file of code.
    pub fn without_process(files: &dyn FileSource, mapping: &Mapping) -> Option<Self> {
        Some(Self::new(mapping.clone(), CodeFile::open(files, mapping)?, None))
    }

    /// The process that mapped it, unless it comes from a core file.
    pub fn process(&self) -> Option<&Process> {
        self.process.as_deref()
    }

    /// Whether the file has not been written to since it was opened.
    pub fn is_unchanged(&self) -> bool {
        self.shared.is_unchanged()
    }

    /// The offset in the file of an address in the process.
    pub fn file_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.mapping.start).wrapping_add(self.mapping.offset)
    }

    /// Whether its unwind table surely says nothing of `address`, as for V8's builtins, Go and Mono's precompiled code.
    pub(crate) fn has_no_entry_for(&self, address: u64) -> bool {
        self.table_entry(address) == Err(gimli::Error::NoUnwindInfoForAddress)
    }

    /// The addresses of the function that holds `address`, by the unwind table.
    pub fn function_at(&self, address: u64) -> Option<AddrRange> {
        self.table_entry(address).ok().flatten()
    }

    /// The addresses that the table's entry for `address` covers, or `None` if the table has no index to search.
    fn table_entry(&self, address: u64) -> gimli::Result<Option<AddrRange>> {
        let no_entry = Err(gimli::Error::NoUnwindInfoForAddress);
        let Format::Elf { bias } = self.format else { return no_entry };
        let Tables { index, frames } = self.shared.tables();
        let Some((frames_at, frames)) = frames.as_ref().filter(|(_, bytes)| !bytes.is_empty()) else { return no_entry };
        let Some((index_at, index)) = index else { return Ok(None) };
        let bases = BaseAddresses::default().set_eh_frame(frames_at.start).set_eh_frame_hdr(index_at.start);
        let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, 8)?;
        let Some(table) = index.table() else { return Ok(None) };
        let frames = EhFrame::new(frames, LittleEndian);
        let entry = table.fde_for_address(&frames, &bases, address.wrapping_sub(bias), EhFrame::cie_from_offset)?;
        Ok(Some(entry.initial_address().wrapping_add(bias)..entry.end_address().wrapping_add(bias)))
    }

    pub(crate) fn unwind_module(&self) -> Option<Module<Arc<[u8]>>> {
        let Format::Elf { bias } = self.format else { return None };
        let Tables { index, frames } = self.shared.tables().clone();
        let (eh_frame_hdr_svma, eh_frame_hdr) = index.unzip();
        let (eh_frame_svma, eh_frame) = frames.unzip();
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma,
            eh_frame,
            eh_frame_hdr_svma,
            eh_frame_hdr,
            ..ExplicitModuleSectionInfo::default()
        };
        Some(Module::new(String::new(), self.mapping.start..self.mapping.end, bias, sections))
    }
}

fn describe_elf(mapping: &Mapping, file: &File) -> Option<(Format, Vec<u8>)> {
    let cache = Binary::new(file);
    let elf = Elf::parse(&cache).ok()?;
    let endian = elf.endian();
    let mapped_end = mapping.offset.saturating_add(mapping.size());
    let segment = elf.elf_program_headers().iter().find(|header| {
        let (start, size) = header.file_range(endian);
        let is_code = header.p_type(endian) == PT_LOAD && header.p_flags(endian) & PF_X == PF_X;
        is_code && start < mapped_end && mapping.offset < start.saturating_add(size)
    })?;
    let file_to_virtual = segment.p_vaddr(endian).wrapping_sub(segment.p_offset(endian));
    let bias = mapping.start.wrapping_sub(mapping.offset).wrapping_sub(file_to_virtual);
    let build_id = elf.build_id().ok().flatten().filter(|id| id.len() <= MAX_BUILD_ID);
    Some((Format::Elf { bias }, build_id.unwrap_or_default().to_vec()))
}
