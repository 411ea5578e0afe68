//! Where to put a probe in each allocator function.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail};
use memsampler_allocators::{ALLOCATORS, EntryPoint, Signature};
use memsampler_process::{Mapping, Process};
use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind};

use crate::emulated::emulated_site;

/// Far larger than any allocator function.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;

/// One place to probe.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Site {
    pub(crate) file_offset: u64,
    pub(crate) emulated: bool,
    pub(crate) signature: Signature,
    /// For [`function_name`].
    pub(crate) function: u16,
}

fn all_entry_points() -> impl Iterator<Item = &'static EntryPoint> {
    ALLOCATORS.iter().flat_map(|allocator| allocator.entry_points())
}

pub(crate) fn function_name(function: u32) -> &'static str {
    all_entry_points().nth(function as usize).map_or("malloc", |entry| entry.name)
}

/// A process's allocator.
pub(crate) struct Located {
    pub(crate) file: File,
    pub(crate) sites: Vec<Site>,
}

pub(crate) fn locate(process: &Process, mappings: &[Mapping]) -> Result<Located> {
    if let Some(name) = memsampler_allocators::unsupported_replacement(mappings) {
        bail!("the process uses {name}, and only glibc's malloc can be probed (--malloc shim wraps any)");
    }
    let found = ALLOCATORS.iter().find_map(|allocator| {
        let file = allocator.locate(process, mappings)?;
        let sites = find(&file, allocator.entry_points(), !crate::programs::is_disabled("moved-probes"));
        sites.iter().any(|site| site.signature == Signature::Free).then_some(Located { file, sites })
    });
    found.context("glibc's malloc was not found in the process")
}

/// A site for each of `entry_points` that `file` defines.
fn find(file: &File, entry_points: &[EntryPoint], may_move: bool) -> Vec<Site> {
    let cache = object::ReadCache::new(file);
    let Ok(elf) = object::File::parse(&cache) else { return Vec::new() };
    let mut sites: Vec<Site> = Vec::new();
    for entry in entry_points {
        let mut functions = elf.dynamic_symbols().chain(elf.symbols()).filter(|found| found.kind() == SymbolKind::Text);
        let Some(symbol) = functions.find(|found| found.is_definition() && found.name() == Ok(entry.name)) else {
            continue;
        };
        let in_file = |segment: object::Segment<'_, '_, _>| {
            let (start, size) = segment.file_range();
            symbol.address().checked_sub(segment.address()).filter(|into| *into < size)?.checked_add(start)
        };
        let Some(entry_offset) = elf.segments().find_map(in_file) else { continue };
        let mut code = vec![0; symbol.size().min(MAX_FUNCTION_BYTES) as usize];
        if file.read_exact_at(&mut code, entry_offset).is_err() {
            continue;
        }
        let emulated_at = emulated_site(&code).filter(|&offset| may_move || offset == 0);
        let file_offset = entry_offset + emulated_at.unwrap_or(0);
        let function = all_entry_points().position(|known| known.name == entry.name).unwrap_or(0) as u16;
        if sites.iter().all(|site| site.file_offset != file_offset) {
            sites.push(Site { file_offset, emulated: emulated_at.is_some(), signature: entry.signature, function });
        }
    }
    sites
}
