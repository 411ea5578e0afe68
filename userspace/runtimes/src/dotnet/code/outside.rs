//! Names the code at an address from the runtime's own tables, which costs the runtime nothing and needs no socket.

use memsampler_facts::RangeMap;
use memsampler_facts::text::printable;
use memsampler_process::{CachedMemory, LiveMemory, Mapping, Process, TargetMemory};
use memsampler_symbolize::{CodeReader, FoundCode};
use rustc_hash::FxHashMap;

use super::known_mappings::KnownMappings;
use super::sources::Sources;
use crate::api::environment::Environment;
use crate::api::search::Search;
use crate::dotnet::clr::binary::{Binary, KNOWN_VERSIONS};
use crate::dotnet::clr::code_ranges::{self, CodeRange, Contents};
use crate::dotnet::clr::compiled::{self, Block, Body};
use crate::dotnet::clr::debug_info::DebugInfo;
use crate::dotnet::clr::globals::Globals;
use crate::dotnet::clr::modules::ModuleLayout;
use crate::dotnet::clr::precompiled::{PrecompiledImage, PrecompiledMethod};
use crate::dotnet::clr::type_names::TypeNames;
use crate::dotnet::clr::{gc_info, methods};
use crate::dotnet::locate::LIBRARY;
use crate::dotnet::names;
use crate::dotnet::regions::is_jit_file;

/// The most that is read for one address.
const MAX_READ: u64 = 32 << 20;
const MAX_REMEMBERED: usize = 1 << 14;

/// Makes the reader, if `mapping` is the code of a known version of the runtime.
pub(crate) fn open(process: &Process, mapping: &Mapping) -> Option<Box<dyn CodeReader>> {
    let binary = known_binary(process, mapping)?;
    let environment = Environment::read(process);
    let has_profiler =
        ["CORECLR_", "DOTNET_"].iter().any(|prefix| environment.prefixed(prefix, "ENABLE_PROFILING") == Some("1"));
    Some(Box::new(Reader {
        mappings: KnownMappings::new(process.clone()),
        memory: process.memory().ok()?,
        resolver: LazyResolver { binary, layout: Search::default(), found: None },
        sources: Sources::new(process.clone(), has_profiler),
    }))
}

/// Whether the process's methods can be named from outside.
pub(crate) fn can_name(process: &Process) -> bool {
    process.maps().unwrap_or_default().iter().any(|mapping| known_binary(process, mapping).is_some())
}

pub(crate) fn known_binary(process: &Process, mapping: &Mapping) -> Option<Binary> {
    let is_program = || process.program_id().is_ok_and(|file| file.inode == mapping.file.inode);
    (mapping.executable && !mapping.is_anonymous() && (mapping.file_name() == LIBRARY || is_program())).then_some(())?;
    Binary::open(process, mapping).filter(|binary| KNOWN_VERSIONS.contains(&binary.version))
}

struct Reader {
    mappings: KnownMappings,
    memory: LiveMemory,
    resolver: LazyResolver,
    sources: Sources,
}

/// The runtime's tables cannot be found until it has started.
struct LazyResolver {
    binary: Binary,
    layout: Search<(Globals, ModuleLayout)>,
    found: Option<Resolver>,
}

impl LazyResolver {
    fn get(&mut self, memory: &dyn TargetMemory) -> Option<&mut Resolver> {
        let (globals, modules) = self.layout.get_or_try(|| {
            let globals = Globals::find(memory, &self.binary)?;
            ModuleLayout::find(memory, &globals).map(|modules| (globals, modules))
        })?;
        Some(self.found.get_or_insert_with(|| Resolver::new(globals.clone(), modules.clone())))
    }
}

impl CodeReader for Reader {
    fn code_at(&mut self, address: u64) -> Option<FoundCode> {
        let memory: &dyn TargetMemory = &CachedMemory::new(&self.memory, MAX_READ);
        let resolver = self.resolver.get(memory)?;
        if resolver.range_at(memory, address).is_some() {
            return resolver.resolve(memory, address, Some(&mut self.sources));
        }
        // Some stubs are in none of the runtime's ranges, but they are in its file of code.
        self.mappings.at(address, Mapping::accessible).filter(|mapping| is_jit_file(mapping)).map(|_| stub(false))
    }

    fn is_callback(&mut self, address: u64) -> bool {
        let memory: &dyn TargetMemory = &CachedMemory::new(&self.memory, MAX_READ);
        let table = self.resolver.get(memory).and_then(|resolver| resolver.gc_info_at(memory, address));
        table.is_some_and(|table| gc_info::is_callback(memory, table))
    }

    fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.sources.warnings)
    }
}

fn stub(is_permanent: bool) -> FoundCode {
    FoundCode { name: names::stub("runtime").text, is_stub: true, source: None, is_permanent }
}

/// What an address is in.
enum Place {
    Compiled(Body),
    Precompiled(PrecompiledMethod),
    Stub,
}

/// Remembers what it finds of the code that is never unloaded.
pub(crate) struct Resolver {
    globals: Globals,
    modules: ModuleLayout,
    types: TypeNames,
    ranges: RangeMap<CodeRange>,
    range_count: usize,
    images: FxHashMap<u64, PrecompiledImage>,
}

impl Resolver {
    pub fn new(globals: Globals, modules: ModuleLayout) -> Self {
        let types = TypeNames::new(modules.clone());
        Self { globals, modules, types, ranges: RangeMap::default(), range_count: 0, images: FxHashMap::default() }
    }

    #[cfg(any(test, fuzzing))]
    pub fn code_at(&mut self, memory: &dyn TargetMemory, address: u64) -> Option<FoundCode> {
        self.resolve(memory, address, None)
    }

    fn resolve(&mut self, memory: &dyn TargetMemory, address: u64, sources: Option<&mut Sources>) -> Option<FoundCode> {
        let range = self.range_at(memory, address)?;
        let is_permanent = !range.is_collectible;
        let version = self.globals.version();
        let (description, code, debug_info) = match self.place(memory, &range, address)? {
            Place::Compiled(body) => {
                let is_of_own_il = sources.as_ref().is_some_and(|sources| !sources.has_profiler);
                let debug_info = is_of_own_il.then(|| DebugInfo::of_compiled(memory, version, body.debug_info));
                (body.method, body.code, debug_info.flatten())
            }
            Place::Precompiled(body) => (body.method, body.code, body.debug_info),
            Place::Stub => return Some(stub(is_permanent)),
        };
        self.types.forget_changeable();
        let method = methods::read(memory, &mut self.types, version, description)?;
        let find_line = || sources?.line(memory, &self.modules, method.definition?, &code, debug_info?, address);
        let source = find_line();
        Some(FoundCode { name: printable(method.name.text), is_stub: method.name.is_stub, source, is_permanent })
    }

    /// Where the method at `address` has its table for the GC.
    fn gc_info_at(&mut self, memory: &dyn TargetMemory, address: u64) -> Option<u64> {
        let range = self.range_at(memory, address)?;
        match self.place(memory, &range, address)? {
            Place::Compiled(body) => Some(body.gc_info),
            Place::Precompiled(body) => body.gc_info,
            Place::Stub => None,
        }
    }

    fn range_at(&mut self, memory: &dyn TargetMemory, address: u64) -> Option<CodeRange> {
        if let Some((_, known)) = self.ranges.get(address) {
            return Some(known.clone());
        }
        let found = code_ranges::find(memory, &self.globals, address)?;
        if !found.is_collectible && self.range_count < MAX_REMEMBERED {
            self.range_count += 1;
            self.ranges.insert(found.range.clone(), found.clone());
        }
        Some(found)
    }

    fn place(&mut self, memory: &dyn TargetMemory, range: &CodeRange, address: u64) -> Option<Place> {
        match range.contents {
            Contents::Stubs => Some(Place::Stub),
            Contents::Compiled(heap) => Some(match compiled::block_at(memory, heap, address)? {
                Block::Method(body) => Place::Compiled(body),
                Block::Stubs => Place::Stub,
            }),
            Contents::Precompiled(module) => {
                let base = range.range.start;
                let find = || PrecompiledImage::find(memory, self.globals.version(), module, base);
                let image = self.images.remove(&base).or_else(find)?;
                let place = match image.has_function_at(memory, address)? {
                    true => image.method_at(memory, address).map(Place::Precompiled),
                    false => Some(Place::Stub),
                };
                if !range.is_collectible && self.images.len() < MAX_REMEMBERED {
                    self.images.insert(base, image);
                }
                place
            }
        }
    }
}
