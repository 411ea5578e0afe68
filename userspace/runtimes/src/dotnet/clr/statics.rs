//! The static fields that can refer to objects, and where their values are.
//!
//! The values lie in arrays in the GC's heap. From .NET 9 on each type points to its own. Before that a module has one
//! block for its plain types, and a table for its generic and emitted ones.

use memsampler_process::TargetMemory;

use super::globals::Globals;
use super::loaded_types::LoadedTypes;
use super::method_table::MethodTable;
use super::modules::MODULE_WORDS;
use super::threads::ThreadSlot;
use super::type_names::TypeNames;
use super::words::Words;
use crate::api::words::{is_address, sparse_words, words_at};
use crate::dotnet::names;

const MAX_FIELDS: u64 = 1 << 16;
const MAX_DYNAMIC_TYPES: u64 = 1 << 18;
const FIELD_SIZE: u64 = 16;
const IS_STATIC: u64 = 1 << 24;
const IS_PER_THREAD: u64 = 1 << 25;
const IS_IN_FILE: u64 = 1 << 26;
/// The kinds of field whose value is a reference. A structure is kept in a box.
const REFERENCE_KINDS: [u64; 2] = [0x11, 0x12];
/// The flag of a type whose static fields can be unloaded, and are reached through a handle of their own.
const IS_COLLECTIBLE: u64 = 8;
/// How far the number of a module's types with dynamic statics lies beyond its pointer to its `DomainLocalModule`.
const BLOCK_TO_DYNAMIC_TYPES: u64 = 56;
/// The offset of an array's first element.
const ELEMENTS: u64 = 16;

pub(crate) enum Storage {
    /// The address of the value.
    Shared(u64),
    PerThread(ThreadSlot),
}

pub(crate) struct StaticField {
    /// As the source spells it, with its type.
    pub name: String,
    pub storage: Storage,
}

/// Where one type's static fields begin.
struct Bases {
    table: MethodTable,
    shared: Option<u64>,
    per_thread: Option<ThreadSlot>,
}

pub(crate) struct Statics {
    types: LoadedTypes,
    /// Before .NET 9, the offset of a module's pointer to its `DomainLocalModule`.
    module_block: Option<u64>,
}

impl Statics {
    /// `core_entry` is the core library's entry in the list of assemblies, with which its block begins.
    pub fn find(memory: &dyn TargetMemory, globals: &Globals, core_library: u64, core_entry: u64) -> Option<Self> {
        let is_block = |block| memory.address_at(block, 0) == Some(core_entry);
        let module_block =
            if globals.version() < 9 { Some(memory.find_field(core_library, MODULE_WORDS, is_block)?) } else { None };
        Some(Self { types: LoadedTypes::find(memory, globals)?, module_block })
    }

    pub fn of_module(&self, memory: &dyn TargetMemory, names: &mut TypeNames, module: u64) -> Vec<StaticField> {
        let definitions = self.types.definitions(memory, module).into_iter();
        let read = |address| MethodTable::read(memory, address);
        let bases: Vec<Bases> = match self.module_block {
            Some(offset) => {
                let plain = plain_bases(memory, module + offset, definitions.filter_map(read));
                plain.into_iter().chain(dynamic_bases(memory, module + offset)).flatten().collect()
            }
            None => {
                let all = definitions.chain(self.types.instantiations(memory, module).unwrap_or_default());
                all.filter_map(read).filter_map(|table| own_bases(memory, table)).collect()
            }
        };
        bases.iter().filter_map(|bases| fields(memory, names, bases)).flatten().collect()
    }
}

/// Reads the `DynamicStaticsInfo` and the `ThreadStaticsInfo` that come before a type's auxiliary data.
fn own_bases(memory: &dyn TargetMemory, table: MethodTable) -> Option<Bases> {
    let [indexes, _fields, references, _values, owner] = words_at(memory, table.auxiliary.checked_sub(40)?)?;
    // The low bit says whether the static constructor has run.
    let shared = Some(references & !1).filter(|&base| is_address(base));
    let per_thread = Some(ThreadSlot { index: indexes >> 32, offset: 0 });
    (owner == table.address).then_some(Bases { table, shared, per_thread })
}

/// `field` is the address of the module's pointer to its block.
fn plain_bases(memory: &dyn TargetMemory, field: u64, types: impl Iterator<Item = MethodTable>) -> Option<Vec<Bases>> {
    let [_entry, _classes, _count, _thunks, references, index] = words_at(memory, memory.address_at(field, 0)?)?;
    let shared = Some(references).filter(|&base| is_address(base));
    let per_thread = Some(ThreadSlot { index, offset: ELEMENTS });
    Some(types.filter(|table| !table.has_dynamic_statics()).map(|table| Bases { table, shared, per_thread }).collect())
}

fn dynamic_bases(memory: &dyn TargetMemory, field: u64) -> Option<Vec<Bases>> {
    let [_entry, classes, class_count] = words_at(memory, memory.address_at(field, 0)?)?;
    let [type_count, _room, types] = words_at(memory, field + BLOCK_TO_DYNAMIC_TYPES)?;
    let count = type_count.min(class_count).min(MAX_DYNAMIC_TYPES);
    let classes = sparse_words(memory, classes, 2 * count);
    let bases = |(table, class): (u64, &[u64])| {
        let &[entry, flags] = class else { return None };
        let shared = memory.address_at(entry, 0).filter(|_| flags & IS_COLLECTIBLE == 0)?;
        Some(Bases { table: MethodTable::read(memory, table)?, shared: Some(shared), per_thread: None })
    };
    Some(sparse_words(memory, types, count).into_iter().zip(classes.chunks_exact(2)).filter_map(bases).collect())
}

/// Reads a type's `FieldDesc`s. Their number is packed in older versions, so the list ends with the first that does
/// not point to the type.
fn fields(memory: &dyn TargetMemory, names: &mut TypeNames, bases: &Bases) -> Option<Vec<StaticField>> {
    let table = &bases.table;
    let list = memory.address_at(table.class(memory)?, 24)?;
    let descriptions = (0..MAX_FIELDS).map_while(|number| words_at(memory, list + number * FIELD_SIZE));
    let mut fields = Vec::new();
    for [_, bits] in descriptions.take_while(|&[owner, _]| owner == table.canonical()) {
        let offset = bits >> 32 & 0x7ff_ffff;
        let storage = match bits & (IS_STATIC | IS_PER_THREAD | IS_IN_FILE) {
            _ if !REFERENCE_KINDS.contains(&(bits >> 59)) => None,
            IS_STATIC => bases.shared.map(|base| Storage::Shared(base + offset)),
            flags if flags == IS_STATIC | IS_PER_THREAD => {
                bases.per_thread.map(|slot| Storage::PerThread(ThreadSlot { offset: slot.offset + offset, ..slot }))
            }
            _ => None,
        };
        let Some(storage) = storage else { continue };
        let field = names.metadata(memory, table.module)?.static_field(memory, bits as u32 & 0xff_ffff);
        fields.extend(field.map(|field| (field, storage)));
    }
    (!fields.is_empty()).then_some(())?;
    let declarer = names.name(memory, table.address)?;
    let name = |(field, storage): (String, _)| StaticField { name: names::static_field(&declarer, &field), storage };
    Some(fields.into_iter().map(name).collect())
}
