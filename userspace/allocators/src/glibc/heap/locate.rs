//! Finds `main_arena` and `mp_` by their shape, since neither is exported.

use memsampler_process::Mapping;

use super::arena::{Arena, Layout};
use super::chunk::HEADER;
use super::params::{self, Location};
use crate::glibc::library::is_library;
use crate::heaps::memory::Memory;
use crate::heaps::ranges;
use crate::heaps::window::Window;

/// glibc's data is a few pages, but a statically linked program's can be any size.
const MAX_DATA: u64 = 64 << 20;
/// The two are defined in one source file, so the linker keeps them close.
const MAX_PARAMS_DISTANCE: u64 = 16 << 10;

#[derive(Debug, Clone, Copy)]
pub(super) struct Globals {
    pub(super) main: Arena,
    pub(super) params: Location,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Missing {
    /// There is no glibc, or its malloc has never been called.
    Unused,
    /// It is, or may be, in use, but its state is swapped out, corrupt or of an unknown layout.
    Unreadable,
}

/// The mappings that could hold malloc's variables: glibc's data, or else the program's own.
pub(super) fn data_mappings(mappings: &[Mapping], program_inode: Option<u64>) -> Vec<&Mapping> {
    let data = || mappings.iter().filter(|mapping| mapping.writable && !mapping.shared && !mapping.is_anonymous());
    let is_dynamic = data().any(|mapping| is_library(mapping.file_name()));
    let may_hold_globals = |mapping: &&Mapping| match is_dynamic {
        true => is_library(mapping.file_name()),
        false => Some(mapping.file.inode) == program_inode,
    };
    data().filter(may_hold_globals).collect()
}

impl Globals {
    /// Finds the two variables, and returns them with every arena, the main one first.
    pub(super) fn find(memory: &Memory, data_mappings: &[&Mapping]) -> Result<(Self, Vec<Arena>), Missing> {
        let mut missing = Missing::Unused;
        for data_mapping in data_mappings {
            if data_mapping.usage.swap > 0 && is_library(data_mapping.file_name()) {
                missing = Missing::Unreadable;
            }
            for links in ends_of_empty_bins(memory, data_mapping) {
                let mains = Layout::TOPS.iter().filter_map(|&top| Arena::ending_at(memory, links, top));
                let found = mains.filter_map(|main| Some((main, main.ring(memory)?))).find_map(|(main, arenas)| {
                    Some((Self { main, params: find_params(memory, data_mapping, main)? }, arenas))
                });
                match found {
                    Some(found) => return Ok(found),
                    // Any program may have empty lists of this shape, but glibc has only the bins.
                    None if is_library(data_mapping.file_name()) => missing = Missing::Unreadable,
                    None => {}
                }
            }
        }
        Err(missing)
    }

    /// As [`Self::find`], but only checks that the variables are still where they were.
    pub(super) fn confirm(self, memory: &Memory, data_mappings: &[&Mapping]) -> Option<(Self, Vec<Arena>)> {
        data_mappings.iter().find(|data_mapping| data_mapping.contains(self.main.address))?;
        Some((self, self.main.ring(memory)?))
    }
}

/// The address of the last bin in each row of empty bins. Both links of an empty bin point one header before
/// themselves.
fn ends_of_empty_bins(memory: &Memory, data_mapping: &Mapping) -> impl Iterator<Item = u64> {
    let mut window = Window::new(memory);
    let data = ranges::within(memory.resident, data_mapping.start..data_mapping.end.min(data_mapping.start + MAX_DATA));
    data.flat_map(|run| run.step_by(8)).filter(move |&links| {
        let mut word = |address: u64| window.pair(address & !15).map(|pair| pair[(address / 8 % 2) as usize]);
        let mut is_empty = |links: u64| {
            let bin = links.checked_sub(HEADER);
            word(links) == bin && word(links + 8) == bin
        };
        is_empty(links) && !is_empty(links + 16)
    })
}

fn find_params(memory: &Memory, data_mapping: &Mapping, main: Arena) -> Option<Location> {
    let main_is_empty = main.snapshot(memory)?.system_mem() == 0;
    let near = main.address.saturating_sub(MAX_PARAMS_DISTANCE).max(data_mapping.start)
        ..(main.address + MAX_PARAMS_DISTANCE).min(data_mapping.end);
    let mut found = Vec::new();
    // The arena's flags and a fastbin can look like the counters and `sbrk_base`.
    let arena = main.address..main.address + main.layout.size();
    let near = ranges::without(std::slice::from_ref(&near), std::slice::from_ref(&arena));
    for run in ranges::intersection(memory.resident, &near) {
        let mut bytes = vec![[0; 8]; ranges::length(&run) as usize / 8];
        memory.read(run.start, bytes.as_flattened_mut())?;
        for (words, address) in bytes.windows(params::WORDS).zip(run.step_by(8)) {
            let words = std::array::from_fn(|index| u64::from_ne_bytes(words[index]));
            found.extend(Location::recognize(memory, address, words, main_is_empty));
        }
    }
    // With two candidates, either could be the wrong one.
    found.pop().filter(|_| found.is_empty())
}
