//! Reads a function's name, its script and its bytecode.

use std::sync::Arc;

use memsampler_process::TargetMemory;

use super::fields::Fields;
use super::positions::{self, Position};
use super::text::Characters;
use crate::api::code_cache::{Cache, digest};
use crate::api::frame_numbers::Source;
use crate::v8::labels;
use crate::v8::objects::Objects;
use crate::v8::words::{WORD, field, small_integer, word_at};

/// Where a `SharedFunctionInfo` has what it runs, and an `InterpreterData` its bytecode.
const FUNCTION_DATA: usize = 1;
/// Baseline code leads to the interpreter's data, and that to the bytecode.
const MAX_STEPS_TO_BYTECODE: usize = 3;
const MAX_TABLE: usize = 4 << 20;

/// The heap of one process, as it is now.
#[derive(Clone, Copy)]
pub(super) struct Heap<'a> {
    pub objects: Objects<'a>,
    /// The same memory without a cache, for what is long and is read only once.
    pub uncached: &'a dyn TargetMemory,
    pub fields: &'a Fields,
}

impl Heap<'_> {
    /// The object that a word of `object` refers to, if it has this instance type.
    pub fn field_of_type(&self, object: u64, index: usize, instance_type: u16) -> Option<u64> {
        let found = field(self.objects.memory, object, index)?;
        (self.objects.instance_type(found)? == instance_type).then_some(found)
    }

    /// The contents of the array of bytes that a word of `object` refers to.
    pub fn table(&self, object: u64, index: usize) -> Option<Vec<u8>> {
        self.bytes(field(self.objects.memory, object, index)?, 2 * WORD)
    }

    fn bytes(&self, array: u64, offset: u64) -> Option<Vec<u8>> {
        let length = small_integer(word_at(self.objects.memory, array, 1)?).filter(|&length| length <= MAX_TABLE)?;
        let mut bytes = vec![0; length];
        self.uncached.read_exact(array.checked_add(offset)?, &mut bytes)?;
        Some(bytes)
    }

    /// The identity of a `SharedFunctionInfo`, as the kernel side notes it.
    pub fn identity(&self, shared_info: u64) -> Option<u64> {
        (self.objects.instance_type(shared_info)? == self.fields.types.shared_info).then_some(())?;
        digest(self.objects.memory, &self.fields.identity, shared_info)
    }

    /// The bytecode of a `SharedFunctionInfo` or of baseline code.
    pub fn bytecode_behind(&self, mut object: u64) -> Option<u64> {
        let Fields { types, code, .. } = self.fields;
        for _ in 0..=MAX_STEPS_TO_BYTECODE {
            let next = match self.objects.instance_type(object)? {
                found if found == types.bytecode => return Some(object),
                found if found == types.code => code.data,
                found if found == types.shared_info || found == types.interpreter_data => FUNCTION_DATA,
                _ => return None,
            };
            object = field(self.objects.memory, object, next)?;
        }
        None
    }

    pub fn bytecodes(&self, bytecode: u64) -> Option<Vec<u8>> {
        self.bytes(bytecode, self.fields.bytecode_offset)
    }

    fn text(&self, string: u64) -> Option<String> {
        Characters::of(&self.objects, string)?.name(self.objects.memory)
    }
}

struct Script {
    file: Arc<str>,
    /// `None` if its source could not be read.
    line_ends: Option<Vec<u32>>,
    /// The lines that come before it in its file.
    line_offset: i32,
}

impl Script {
    fn read(heap: &Heap<'_>, script: u64) -> Option<Self> {
        let memory = heap.objects.memory;
        let name = field(memory, script, heap.fields.script_name).and_then(|name| heap.text(name));
        // A `data:` URL is the script itself.
        let name = name.filter(|name| !name.starts_with("data:")).unwrap_or_default();
        let source = field(memory, script, heap.fields.source).and_then(|text| Characters::of(&heap.objects, text));
        Some(Self {
            file: labels::path_of(&name).into(),
            line_ends: source.and_then(|source| source.line_ends(heap.uncached)),
            line_offset: (word_at(memory, script, heap.fields.line_offset)? >> 32) as i32,
        })
    }

    fn line_of(&self, position: Position) -> Option<u32> {
        let offset = position.offset()?;
        let lines_before = self.line_ends.as_ref()?.partition_point(|&end| end < offset);
        (lines_before as u32 + 1).checked_add_signed(self.line_offset)
    }
}

/// A function that was written in JavaScript.
pub(super) struct Function {
    pub name: String,
    script: Arc<Script>,
    /// Where its bytecode was when it was read, and that bytecode's positions.
    pub bytecode: Option<u64>,
    positions: Vec<u8>,
}

impl Function {
    /// Its file, with the line 0 if that is not known.
    pub fn source_at(&self, position: Option<Position>) -> Source {
        let line = position.and_then(|position| self.script.line_of(position));
        (!self.script.file.is_empty()).then(|| (self.script.file.clone(), line.unwrap_or(0)))
    }

    pub fn position_of_bytecode(&self, offset: i64) -> Option<Position> {
        positions::at(&self.positions, offset)
    }
}

/// What a `SharedFunctionInfo` turned out to be.
#[derive(Clone)]
pub(super) enum Found {
    Function(Arc<Function>),
    /// One of V8's own, whose native frame has a name.
    Builtin,
    /// It has been moved or freed.
    Gone,
}

/// The functions that have been read, by their addresses and identities.
#[derive(Default)]
pub(super) struct Functions {
    functions: Cache<(u64, u64), Found>,
    scripts: Cache<(u64, u64), Arc<Script>>,
}

impl Functions {
    pub fn known(&self, shared_info: u64, identity: u64) -> Option<&Found> {
        self.functions.get(&(shared_info, identity))
    }

    /// The function at this address, if it still has this identity.
    pub fn find(&mut self, heap: &Heap<'_>, shared_info: u64, identity: u64) -> Found {
        if let Some(known) = self.known(shared_info, identity) {
            return known.clone();
        }
        let is_there = heap.identity(shared_info) == Some(identity);
        let Some(found) = is_there.then(|| self.read(heap, shared_info)).flatten() else { return Found::Gone };
        let bytes =
            if let Found::Function(function) = &found { function.name.len() + function.positions.len() } else { 0 };
        self.functions.insert((shared_info, identity), found.clone(), bytes);
        found
    }

    fn read(&mut self, heap: &Heap<'_>, shared_info: u64) -> Option<Found> {
        let Some(script) = heap.field_of_type(shared_info, heap.fields.script, heap.fields.types.script) else {
            return Some(Found::Builtin);
        };
        let script = self.script(heap, script)?;
        let bytecode = heap.bytecode_behind(shared_info);
        let positions =
            bytecode.and_then(|array| heap.table(array, heap.fields.bytecode_positions)).unwrap_or_default();
        let mut names = heap.objects.function_names(shared_info)?.into_iter().filter_map(|name| heap.text(name));
        let name = names.find(|name| !name.is_empty()).unwrap_or_default();
        let first_line = positions::first(&positions).and_then(|start| script.line_of(start));
        let name = labels::function_name(&name, &script.file, first_line.unwrap_or(0));
        Some(Found::Function(Arc::new(Function { name, script, bytecode, positions })))
    }

    fn script(&mut self, heap: &Heap<'_>, address: u64) -> Option<Arc<Script>> {
        let key = (address, word_at(heap.objects.memory, address, heap.fields.script_id)?);
        if let Some(known) = self.scripts.get(&key) {
            return Some(known.clone());
        }
        let script = Arc::new(Script::read(heap, address)?);
        self.scripts.insert(key, script.clone(), script.file.len() + 4 * script.line_ends.as_ref().map_or(0, Vec::len));
        Some(script)
    }
}
