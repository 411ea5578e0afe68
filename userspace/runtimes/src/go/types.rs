//! Names for objects and goroutines.
//!
//! Go records the type of an object only from 1.22 on, and only if it has pointers and more than 512 bytes. Any other
//! object is called after its span's class.

use memsampler_facts::text::printable;
use memsampler_facts::units;
use memsampler_heapgraph::sink::{HeapSink, TypeId};
use memsampler_process::TargetMemory;
use rustc_hash::FxHashMap;

use super::goroutines::Goroutine;
use super::module::Module;
use super::span::{LARGEST_SMALL_OBJECT, Span};
use crate::api::cursor::Cursor;

const MAX_NAME_BYTES: usize = 512;
const MAX_TYPES: usize = 1 << 16;
/// In `internal/abi.Type`: the flags, and the name's offset among the module's types.
const FLAGS_OFFSET: u64 = 20;
const NAME_OFFSET: u64 = 40;
/// The stored name is that of the pointer to the type.
const HAS_EXTRA_STAR: u8 = 2;

pub(super) struct TypeNames<'a> {
    memory: &'a dyn TargetMemory,
    module: &'a Module,
    /// By the size of a slot, and whether it has pointers.
    classes: FxHashMap<(u64, bool), TypeId>,
    /// By the address of the type and the size of the slot.
    types: FxHashMap<(u64, u64), Option<TypeId>>,
}

impl<'a> TypeNames<'a> {
    pub fn new(memory: &'a dyn TargetMemory, module: &'a Module) -> Self {
        Self { memory, module, classes: FxHashMap::default(), types: FxHashMap::default() }
    }

    /// Such as `40 KiB, no pointers`.
    pub fn of_class(&mut self, span: &Span, sink: &mut dyn HeapSink) -> TypeId {
        *self.classes.entry((span.slot_size, span.has_pointers)).or_insert_with(|| {
            let pointers = if span.has_pointers { "with pointers" } else { "no pointers" };
            sink.type_id(&format!("{}, {pointers}", units::size(span.slot_size)))
        })
    }

    /// Such as `main.Order` or `[]*main.Order`, for an object of `span` whose type is at `address`.
    pub fn of_type(&mut self, address: u64, span: &Span, sink: &mut dyn HeapSink) -> Option<TypeId> {
        // Types that are made at run time lie in the heap, and their names may be data.
        self.module.types.contains(&address).then_some(())?;
        let key = (address, span.slot_size);
        if !self.types.contains_key(&key) && self.types.len() < MAX_TYPES {
            let name = self.read_name(address, span.slot_size);
            self.types.insert(key, name.map(|name| sink.type_id(&name)));
        }
        *self.types.get(&key)?
    }

    fn read_name(&self, address: u64, slot_size: u64) -> Option<String> {
        let size = self.memory.u64_at(address).filter(|size| (1..=slot_size).contains(size))?;
        let name_address = self.module.types.start + u64::from(self.memory.u32_at(address + NAME_OFFSET)?);
        self.module.types.contains(&name_address).then_some(())?;
        let mut bytes = [0; MAX_NAME_BYTES];
        let count = self.memory.read(name_address, &mut bytes);
        let mut cursor = Cursor::new(&bytes[..count]);
        let length = cursor.skip(1)?.varint()?.min(cursor.rest().len() as u64);
        let stars = usize::from(self.memory.u8_at(address + FLAGS_OFFSET)? & HAS_EXTRA_STAR != 0);
        let name = str::from_utf8(cursor.bytes(length as usize)?.get(stars..)?).ok().filter(|name| !name.is_empty())?;
        // An array has its elements' type.
        let header = if slot_size <= LARGEST_SMALL_OBJECT { 8 } else { 0 };
        let brackets = if (slot_size - header) / size > 1 { "[]" } else { "" };
        Some(printable(format!("{brackets}{name}")))
    }
}

/// Such as `main.worker (started by main.serve)`.
pub(super) fn goroutine_name(memory: &dyn TargetMemory, module: &Module, goroutine: &Goroutine) -> String {
    let function = module.function_name(memory, module.unwrapped(memory, goroutine.entry));
    let creator = module.function_name(memory, goroutine.created_at.wrapping_sub(1));
    printable(match (function, creator) {
        (Some(function), _) if function == "runtime.main" => "main.main".to_owned(),
        (Some(function), Some(creator)) => format!("{function} (started by {creator})"),
        (Some(function), None) => function,
        (None, _) => "[unknown]".to_owned(),
    })
}
