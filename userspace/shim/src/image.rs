//! The embedded library, and copies of it in a target.

use std::fs::File;
use std::io::Read;

use memsampler_process::{Mapping, Process};

use crate::control::Control;
use crate::layout;
use crate::memory::Memory;

pub(crate) const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));
/// How the name of each copy begins.
pub(crate) const NAME: &str = "memsampler-shim";

/// Whether `mapping` is backed by the shim's file, of this version of memsampler or another.
pub fn is_shim(mapping: &Mapping) -> bool {
    let name = mapping.file_name();
    name.strip_prefix("memfd:").unwrap_or(name).starts_with(NAME)
}

/// A complete copy of this very library in a target.
pub(crate) struct Image {
    pub base: u64,
    pub file: File,
}

impl Image {
    /// Finds a copy, and prefers one that has been used, since imports may still point to it.
    pub fn find(process: &Process, memory: &Memory, mappings: &[Mapping]) -> Option<Self> {
        let is_code = |mapping: &&Mapping| {
            is_shim(mapping) && mapping.executable && mapping.offset == 0 && mapping.size() == layout::CODE_SIZE
        };
        let complete = mappings.iter().filter(is_code).filter(|code| has_data(mappings, code));
        let copies = complete.filter_map(|code| {
            let file = process.open_mapped(code).ok().filter(has_our_bytes)?;
            Some(Self { base: code.start, file })
        });
        copies.max_by_key(|copy| Control::is_initialized(memory, copy.base))
    }
}

fn has_data(mappings: &[Mapping], code: &Mapping) -> bool {
    let private = mappings.iter().filter(|mapping| mapping.writable && !mapping.shared);
    let reach = private.fold(code.end, |reach, mapping| if mapping.contains(reach) { mapping.end } else { reach });
    reach >= code.start + layout::SIZE
}

fn has_our_bytes(file: &File) -> bool {
    let mut bytes = Vec::new();
    file.take(LIBRARY.len() as u64 + 1).read_to_end(&mut bytes).is_ok() && bytes == LIBRARY
}
