//! Reads the heap of .NET 6 to 10 from outside, with no help from the runtime.

mod code_memory;
mod copy;
#[cfg(any(test, fuzzing))]
pub(super) mod fake;
mod located;
mod objects;
mod roots;
mod state;
mod walk;

use memsampler_facts::AddrRange;
use memsampler_facts::heaps::Setting;
use memsampler_facts::ledger::Owner;
use memsampler_heapgraph::sink::{HeapSink, Walk};
use memsampler_process::{CachedMemory, FileId, Mapping, TargetView};

use super::clr::binary::{Binary, KNOWN_VERSIONS};
use super::collector::generations::Generations;
use super::collector::{handles, reservation};
use super::locate::LIBRARY;
use super::settings::Settings;
use crate::api::heap::{HeapInspector, Measurement, Region};
use crate::api::search::Search;
use code_memory::CodeMemory;
use located::Located;

const MAX_READ: u64 = 256 << 20;
/// How often a census reads the generations while collections interfere.
const ATTEMPTS: u32 = 4;
/// The part of `runtime-code` that is copies of assemblies which were loaded from bytes.
const ASSEMBLY_COPIES: &str = "dll-copies";

#[derive(Default)]
pub(super) struct Inspector {
    /// The file that was last examined, and where its code is mapped.
    examined: Option<(FileId, u64)>,
    binary: Option<Binary>,
    located: Search<Located>,
    settings: Option<Vec<Setting>>,
    code: CodeMemory,
    /// The heap and the GC's tables, as they were last read. They stand in while a long collection runs.
    heap: Vec<AddrRange>,
    card_table: Option<AddrRange>,
}

impl HeapInspector for Inspector {
    fn measure(&mut self, target: &TargetView<'_>) -> Option<Measurement> {
        let binary = self.find_binary(target)?;
        if !KNOWN_VERSIONS.contains(&binary.version) {
            return Some(unread("This version of .NET is not among those whose heap can be read, which are 6 to 10."));
        }
        let locate = || Located::find(&CachedMemory::new(target.memory, MAX_READ), &binary);
        Some(match self.located.get_or_try(locate).cloned() {
            Some(located) => self.measure_located(target, &located),
            None => unread("The tables of .NET's GC were not recognized, or the runtime has not started."),
        })
    }

    fn walk(&mut self, target: &TargetView<'_>, sink: &mut dyn HeapSink) -> Walk {
        self.located.get().map(|located| walk::walk(target, located, &self.heap, sink)).unwrap_or_default()
    }
}

impl Inspector {
    fn find_binary(&mut self, target: &TargetView<'_>) -> Option<Binary> {
        let code = || target.mappings.iter().filter(|mapping| mapping.executable && !mapping.is_anonymous());
        let library = code().filter(|mapping| mapping.file_name() == LIBRARY).max_by_key(|mapping| mapping.size());
        let program = || code().filter(|mapping| is_program_code(target, mapping)).max_by_key(|mapping| mapping.size());
        let mapping = library.or_else(program)?;
        let examined = Some((mapping.file, mapping.start));
        if self.examined != examined {
            *self = Self { examined, binary: Binary::open(target.files, mapping), ..Self::default() };
        }
        self.binary.clone()
    }

    fn measure_located(&mut self, target: &TargetView<'_>, located: &Located) -> Measurement {
        let generations = Generations::read(target, &located.tables, ATTEMPTS);
        let memory = CachedMemory::new(target.memory, MAX_READ);
        if let Some(generations) = &generations {
            self.locate_heap(&TargetView { memory: &memory, ..*target }, located, generations);
        }
        let handle_segments = handles::segments(&memory, &located.tables);
        let code = self.code.read(&TargetView { memory: &memory, ..*target }, located).unwrap_or_default();
        let settings = self.settings.get_or_insert_with(|| read_settings(target, located));
        let state = generations.filter(|generations| !generations.progress.is_sweeping()).map(|generations| {
            let mut state = state::of_generations(target, located, &generations, &self.heap, settings);
            if let Some(segments) = &handle_segments {
                state::add_handles(&mut state, target.memory, segments, &generations);
            }
            state.code_units = code.assemblies;
            state
        });
        let tables = self.card_table.iter().cloned().chain(handle_segments.unwrap_or_default()).collect();
        let mut regions = vec![
            Region { ranges: self.heap.clone(), owner: Owner::GcHeap, part: None, is_certain: true },
            Region { ranges: tables, owner: Owner::GcBookkeeping, part: None, is_certain: false },
            Region { ranges: code.images, owner: Owner::RuntimeCode, part: Some(ASSEMBLY_COPIES), is_certain: true },
            Region { ranges: code.loader_heaps, owner: Owner::RuntimeCode, part: None, is_certain: false },
        ];
        regions.retain(|region| !region.ranges.is_empty());
        Measurement { regions, state, unread: None }
    }

    fn locate_heap(&mut self, target: &TargetView<'_>, located: &Located, generations: &Generations) {
        let is_settled = located.tables.has_regions() && self.card_table.is_some();
        let Some(first) = generations.reserved.first().filter(|_| !is_settled) else { return };
        let table = reservation::find(target.memory, &located.globals, first.start, target.page_size);
        self.heap = match &table {
            Some(table) if located.tables.has_regions() => vec![table.covered.clone()],
            // Without the reservation, the free regions would be missed. The search by marks finds them.
            None if located.tables.has_regions() => Vec::new(),
            _ => generations.reserved.clone(),
        };
        self.card_table = table.map(|table| table.range).filter(|_| !self.heap.is_empty());
    }
}

/// A single-file application also maps its assemblies from the program's file, but those come after the host.
fn is_program_code(target: &TargetView<'_>, mapping: &Mapping) -> bool {
    const HOST_CODE_STARTS_WITHIN: u64 = 8 << 20;
    target.is_program(mapping) && mapping.offset < HOST_CODE_STARTS_WITHIN
}

fn unread(why: &str) -> Measurement {
    Measurement { unread: Some(why.to_owned()), ..Measurement::default() }
}

fn read_settings(target: &TargetView<'_>, located: &Located) -> Vec<Setting> {
    let Some(process) = target.running else { return Vec::new() };
    let listed = Settings::read(process, located.globals.version()).list(None);
    listed.into_iter().map(|(key, value)| Setting { key: key.to_owned(), value }).collect()
}
