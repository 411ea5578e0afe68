//! Finds the compiled code that holds an address, and the functions and positions that the address stands for.

use super::fields::CodeStart;
use super::functions::Heap;
use super::positions::{self, Position};
use super::translations;
use crate::v8::words::{field, small_integer, strong, word_at};

/// Each object that holds instructions begins at a multiple of this.
const ALIGNMENT: u64 = 16;
/// V8 does not compile functions that are much larger.
const MAX_CODE_BYTES: u64 = 2 << 20;
const MAX_INLINED: usize = 64;
/// Where an `InstructionStream` has its `Code`, and a wrapper its `SharedFunctionInfo`.
const WRAPPED: usize = 1;
/// Where the deoptimization data has its translations.
const TRANSLATIONS: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tier {
    /// Such as a copy of the interpreter's entry.
    Builtin,
    Baseline,
    Optimized,
}

/// A `Code` object, and one address in it.
pub(super) struct Code {
    object: u64,
    pub tier: Tier,
    start: u64,
    size: u64,
    offset: u64,
}

/// How far a running function has come.
#[derive(Clone, Copy)]
pub(super) enum Progress {
    InScript(Position),
    InBytecode(i64),
}

impl Code {
    /// Searches backwards for the object's first word, which is a map of the right kind. No instruction embeds that map.
    pub fn at(heap: &Heap<'_>, address: u64) -> Option<Self> {
        let fields = &heap.fields.code;
        let memory = heap.objects.memory;
        let starts = (0..MAX_CODE_BYTES / ALIGNMENT).map_while(|back| (address / ALIGNMENT).checked_sub(back));
        let mut words = starts.map_while(|start| Some((start * ALIGNMENT, memory.u64_at(start * ALIGNMENT)?)));
        let (holder, _) = words.find(|&(start, word)| {
            strong(word).is_some_and(|map| map >> 48 == 0)
                && heap.objects.instance_type(start) == Some(heap.fields.types.instructions)
        })?;
        let (object, start) = match fields.start {
            CodeStart::Within(offset) => (holder, holder + offset),
            CodeStart::Apart(index) => {
                let object = heap.field_of_type(holder, WRAPPED, heap.fields.types.code)?;
                (object, word_at(memory, object, index)?)
            }
        };
        let size = memory.u32_at(object.checked_add(fields.size_offset)?)?.into();
        let offset = address.checked_sub(start).filter(|&offset| offset < size)?;
        let kind = memory.u32_at(object.checked_add(fields.flags_offset)?)? & fields.kind_mask;
        let tier = match kind.cmp(&fields.baseline_kind) {
            std::cmp::Ordering::Less => Tier::Builtin,
            std::cmp::Ordering::Equal => Tier::Baseline,
            std::cmp::Ordering::Greater => Tier::Optimized,
        };
        Some(Self { object, tier, start, size, offset })
    }

    /// The offset in the bytecode, if this is the baseline code of `shared_info`.
    pub fn bytecode_offset(&self, heap: &Heap<'_>, shared_info: u64, bytecode_sizes: &[u8]) -> Option<i64> {
        let bytecode = heap.bytecode_behind(self.object)?;
        (heap.bytecode_behind(shared_info)? == bytecode).then_some(())?;
        let lengths = heap.table(self.object, heap.fields.code.positions)?;
        positions::bytecode_of_baseline(&lengths, &heap.bytecodes(bytecode)?, bytecode_sizes, self.offset)
    }

    /// Each running `SharedFunctionInfo` with its progress, innermost first, if this is the optimized code of the function
    /// with this identity. Other code may have taken the address since the event.
    pub fn running_functions(&self, heap: &Heap<'_>, identity: u64) -> Option<Vec<(u64, Progress)>> {
        let fields = heap.fields;
        let memory = heap.objects.memory;
        let data = field(memory, self.object, fields.code.data)?;
        let outermost = heap.field_of_type(data, fields.optimized_function, fields.types.shared_info);
        let outermost =
            outermost.or_else(|| field(memory, field(memory, data, fields.optimized_function)?, WRAPPED))?;
        (heap.identity(outermost)? == identity).then_some(())?;
        match heap.table(self.object, fields.code.positions)? {
            table if table.is_empty() && fields.knows_translations => self.by_translation(heap, data),
            table => by_position(heap, data, outermost, positions::at(&table, self.offset as i64)?),
        }
    }

    /// Only a call has a translation. The table of safepoints follows the instructions.
    fn by_translation(&self, heap: &Heap<'_>, data: u64) -> Option<Vec<(u64, Progress)>> {
        let memory = heap.objects.memory;
        let table = self.start.checked_add(self.size)?;
        let mut header = [0; translations::SAFEPOINTS_HEADER];
        memory.read_exact(table, &mut header)?;
        let mut entries =
            vec![0; translations::safepoint_bytes(&header).filter(|&bytes| bytes as u64 <= MAX_CODE_BYTES)?];
        memory.read_exact(table + header.len() as u64, &mut entries)?;
        let point = translations::point_of_call(&header, &entries, self.offset + 1)?;
        // Each point has an offset in the bytecode, the start of its translation, and an address.
        let start = small_integer(word_at(memory, data, heap.fields.first_point + 3 * point + 1)?)?;
        let frames = translations::frames(&heap.table(data, TRANSLATIONS)?, start)?.into_iter().rev();
        frames.map(|(offset, function)| Some((literal(heap, data, function)?, Progress::InBytecode(offset)))).collect()
    }
}

fn by_position(heap: &Heap<'_>, data: u64, outermost: u64, mut position: Position) -> Option<Vec<(u64, Progress)>> {
    let inlined = heap.table(data, heap.fields.inlining_positions).unwrap_or_default();
    let mut functions = Vec::new();
    while let Some(number) = position.inlined_call() {
        (functions.len() < MAX_INLINED).then_some(())?;
        let (call, callee) = positions::inlined_call(&inlined, number)?;
        let callee = callee.map_or(Some(outermost), |number| literal(heap, data, number))?;
        functions.push((callee, Progress::InScript(position)));
        position = call;
    }
    functions.push((outermost, Progress::InScript(position)));
    Some(functions)
}

/// The literals are held weakly, and so have a second bit in their tag.
fn literal(heap: &Heap<'_>, data: u64, number: usize) -> Option<u64> {
    let memory = heap.objects.memory;
    Some(word_at(memory, field(memory, data, heap.fields.literals)?, number.checked_add(2)?)? & !3)
}
