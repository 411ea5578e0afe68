//! The roots of the heap: static fields, handles, the finalizer queue, and every word of the threads' stacks.

use memsampler_facts::AddrRange;
use memsampler_facts::contents::Root;
use memsampler_heapgraph::sink::HeapSink;
use memsampler_process::{CachedMemory, TargetMemory, TargetView};
use rustc_hash::FxHashMap;

use super::located::Located;
use crate::api::words::collect_addresses;
use crate::dotnet::clr::method_table::MARK_BITS;
use crate::dotnet::clr::statics::{StaticField, Statics, Storage};
use crate::dotnet::clr::threads::{Thread, ThreadStorage};
use crate::dotnet::clr::type_names::TypeNames;
use crate::dotnet::clr::words::Words;
use crate::dotnet::collector::generations::Generations;
use crate::dotnet::collector::handles::{self, Kind};

const MAX_FIELDS: usize = 1 << 20;
/// The most values of `[ThreadStatic]` fields that are read for their names.
const MAX_THREAD_VALUES: usize = 1 << 20;
const MAX_READ: u64 = 256 << 20;
/// The object that keeps a collectible assembly's static fields. Each object of the assembly's types keeps it alive
/// without having a reference to it, and the runtime has a weak handle to it.
const LOADER_ALLOCATOR: &str = "System.Reflection.LoaderAllocator";

/// Where the roots are. Finding that takes long, and does not depend on collections.
pub(super) struct Sources {
    fields: Option<Vec<StaticField>>,
    handles: Option<Vec<AddrRange>>,
    threads: Vec<Thread>,
    storages: Vec<ThreadStorage>,
    /// Whether an assembly may be unloaded.
    has_collectible: bool,
}

/// What the roots point to at one moment.
#[derive(Default)]
pub(super) struct Values {
    /// The number of a field, and its value.
    fields: Vec<(usize, u64)>,
    handles: Vec<(Kind, u64)>,
    /// The arrays of their static fields, and what their stacks seem to point to.
    held_by_threads: Vec<u64>,
    has_stacks: bool,
    awaiting_finalizer: Vec<u64>,
}

impl Sources {
    pub fn find(memory: &dyn TargetMemory, located: &Located, names: &mut TypeNames) -> Self {
        let modules = loaded_modules(memory, located);
        let handles = handles::segments(memory, &located.tables);
        let allocator = |module| located.modules.allocator(memory, module);
        let global = allocator(located.modules.core_library);
        let threads = Thread::all(memory, &located.globals).unwrap_or_default();
        let storage = |thread: &Thread| thread.storage(memory, located.globals.version(), handles.as_deref()?);
        Self {
            storages: threads.iter().filter_map(storage).collect(),
            has_collectible: global.is_none() || modules.iter().any(|&(_, module)| allocator(module) != global),
            fields: static_fields(memory, located, names, &modules),
            threads,
            handles,
        }
    }

    /// Whether no kind of root is missing. The fields' arrays are held by handles, so only their names can be.
    pub fn is_complete(&self, values: &Values, version: u32) -> bool {
        self.handles.is_some() && values.has_stacks && (version < 9 || !self.storages.is_empty())
    }

    pub fn has_names(&self) -> bool {
        self.fields.is_some()
    }

    pub fn read(&self, target: &TargetView<'_>, generations: &Generations) -> Values {
        let memory: &dyn TargetMemory = &CachedMemory::new(target.memory, MAX_READ);
        let threads = &self.storages;
        let mut values = Values::default();
        let mut thread_values_left = MAX_THREAD_VALUES;
        for (number, field) in self.fields.iter().flatten().enumerate() {
            match field.storage {
                Storage::Shared(slot) => values.fields.extend(memory.address_at(slot, 0).map(|value| (number, value))),
                Storage::PerThread(slot) => {
                    let own = threads.iter().take(thread_values_left).filter_map(|thread| thread.value(memory, slot));
                    values.fields.extend(own.map(|value| (number, value)));
                    thread_values_left = thread_values_left.saturating_sub(threads.len());
                }
            }
        }
        values.held_by_threads = threads.iter().filter_map(|thread| thread.root(memory)).collect();
        for stack in self.threads.iter().filter_map(|thread| thread.stack(&TargetView { memory, ..*target })) {
            let mut words = Vec::new();
            collect_addresses(target, stack, &mut words);
            words.retain(|&word| generations.generation_of(word).is_some());
            values.held_by_threads.extend(words);
            values.has_stacks = true;
        }
        handles::for_each(target.memory, self.handles.as_deref().unwrap_or_default(), |kind, object| {
            if kind != Kind::Weak || self.has_collectible {
                values.handles.push((kind, object));
            }
        });
        for queue in &generations.awaiting_finalizer {
            collect_addresses(target, queue.clone(), &mut values.awaiting_finalizer);
        }
        values
    }

    pub fn report(&self, values: &Values, memory: &dyn TargetMemory, names: &mut TypeNames, sink: &mut dyn HeapSink) {
        let fields = self.fields.as_deref().unwrap_or_default();
        for &(number, value) in &values.fields {
            sink.root(Root::Global, &fields[number].name, value);
        }
        let mut by_type = FxHashMap::default();
        let mut is_allocator = |object| {
            let table = memory.u64_at(object).unwrap_or(0) & !MARK_BITS;
            *by_type
                .entry(table)
                .or_insert_with(|| names.name(memory, table).is_some_and(|name| name == LOADER_ALLOCATOR))
        };
        for &(kind, object) in &values.handles {
            match kind {
                Kind::Strong => sink.root(Root::Handle, "", object),
                Kind::Pinned => sink.root(Root::PinnedHandle, "", object),
                Kind::Dependent(value) => sink.dependent(object, value),
                Kind::Weak if is_allocator(object) => sink.root(Root::Runtime, "", object),
                Kind::Weak => {}
            }
        }
        values.held_by_threads.iter().for_each(|&object| sink.root(Root::Thread, "", object));
        values.awaiting_finalizer.iter().for_each(|&object| sink.root(Root::FinalizerQueue, "", object));
    }
}

/// Each assembly's entry and module, with the core library first.
fn loaded_modules(memory: &dyn TargetMemory, located: &Located) -> Vec<(u64, u64)> {
    let Some(list) = located.assemblies else { return Vec::new() };
    let entries = list.entries(memory).unwrap_or_default();
    entries.into_iter().filter_map(|entry| Some((entry, list.module(memory, entry)?))).collect()
}

fn static_fields(
    memory: &dyn TargetMemory,
    located: &Located,
    names: &mut TypeNames,
    modules: &[(u64, u64)],
) -> Option<Vec<StaticField>> {
    let &(core_entry, core_library) = modules.first()?;
    let statics = Statics::find(memory, &located.globals, core_library, core_entry)?;
    Some(modules.iter().flat_map(|&(_, module)| statics.of_module(memory, names, module)).take(MAX_FIELDS).collect())
}
