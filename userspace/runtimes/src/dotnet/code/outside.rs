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
use crate::dotnet::clr::globals::Globals;
use crate::dotnet::clr::methods;
use crate::dotnet::clr::modules::ModuleLayout;
use crate::dotnet::clr::precompiled::PrecompiledImage;
use crate::dotnet::clr::type_names::TypeNames;
use crate::dotnet::locate::LIBRARY;
use crate::dotnet::names;
use crate::dotnet::regions::is_jit_file;

/// The most that is read for one address.
const MAX_READ: u64 = 32 << 20;
const MAX_REMEMBERED: usize = 1 << 14;

/// Makes the reader, if `mapping` is the code of a known version of the runtime.
pub(crate) fn open(process: &Process, mapping: &Mapping) -> Option<Box<dyn CodeReader>> {
    let binary = known_binary(process, mapping)?;
    // A profiler may have a method compiled from other IL than the PDB describes.
    let environment = Environment::read(process);
    let has_profiler =
        ["CORECLR_", "DOTNET_"].iter().any(|prefix| environment.prefixed(prefix, "ENABLE_PROFILING") == Some("1"));
    let sources = (!has_profiler).then(|| Sources::new(process.clone()));
    Some(Box::new(Reader {
        mappings: KnownMappings::new(process.clone()),
        memory: process.memory().ok()?,
        binary,
        layout: Search::default(),
        resolver: None,
        sources,
    }))
}

/// Whether the process's methods can be named from outside.
pub(crate) fn can_name(process: &Process) -> bool {
    process.maps().unwrap_or_default().iter().any(|mapping| known_binary(process, mapping).is_some())
}

fn known_binary(process: &Process, mapping: &Mapping) -> Option<Binary> {
    let is_program = || process.program_id().is_ok_and(|file| file.inode == mapping.file.inode);
    (mapping.executable && !mapping.is_anonymous() && (mapping.file_name() == LIBRARY || is_program())).then_some(())?;
    Binary::open(process, mapping).filter(|binary| KNOWN_VERSIONS.contains(&binary.version))
}

struct Reader {
    mappings: KnownMappings,
    memory: LiveMemory,
    binary: Binary,
    layout: Search<(Globals, ModuleLayout)>,
    resolver: Option<Resolver>,
    sources: Option<Sources>,
}

impl CodeReader for Reader {
    fn code_at(&mut self, address: u64) -> Option<FoundCode> {
        let memory: &dyn TargetMemory = &CachedMemory::new(&self.memory, MAX_READ);
        let (globals, modules) = self.layout.get_or_try(|| {
            let globals = Globals::find(memory, &self.binary)?;
            ModuleLayout::find(memory, &globals).map(|modules| (globals, modules))
        })?;
        let resolver = self.resolver.get_or_insert_with(|| Resolver::new(globals.clone(), modules.clone()));
        if resolver.range_at(memory, address).is_some() {
            return resolver.resolve(memory, address, self.sources.as_mut());
        }
        // Some stubs are in none of the runtime's ranges, but they are in its file of code.
        self.mappings.at(address, Mapping::accessible).filter(|mapping| is_jit_file(mapping)).map(|_| stub(false))
    }
}

fn stub(is_permanent: bool) -> FoundCode {
    FoundCode { name: names::stub("runtime").text, is_stub: true, source: None, is_permanent }
}

/// What an address is in.
enum Place {
    Compiled(Body),
    /// The `MethodDesc` of a ReadyToRun method.
    Precompiled(u64),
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
        let (description, body) = match self.place(memory, &range, address)? {
            Place::Compiled(body) => (body.method, Some(body)),
            Place::Precompiled(method) => (method, None),
            Place::Stub => return Some(stub(is_permanent)),
        };
        self.types.forget_changeable();
        let method = methods::read(memory, &mut self.types, self.globals.version(), description)?;
        let find_line = || sources?.line(memory, &self.modules, method.definition?, &body?, address);
        let source = find_line();
        Some(FoundCode { name: printable(method.name.text), is_stub: method.name.is_stub, source, is_permanent })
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
