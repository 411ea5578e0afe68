//! Reads a code object: its function's name, its file and its lines.

use std::sync::Arc;

use memsampler_facts::text::printable;
use memsampler_process::TargetMemory;

use super::build::Build;
use super::layout::{has_references, is_count};
use super::lines;
use crate::api::code_cache::digest;
use crate::api::words::{sparse_words, words_at};

const MAX_CHARACTERS: u64 = 1024;
const MAX_TABLE: u64 = 4 << 20;
const MAX_COPIES: u64 = 4096;
/// In the bodies of a string and of a `bytes`.
const STRING_STATE: u64 = 16;
const BYTES_DATA: u64 = 16;

pub(super) struct Code {
    pub name: String,
    pub file: Arc<str>,
    first_line: u32,
    line_table: Vec<u8>,
    /// The bytes of its instructions, and the low half of the address of each copy of them.
    size: u32,
    copies: Vec<u32>,
}

impl Code {
    /// Gives `None` if the object has been freed. The names that it pointed to may then be any of the program's data.
    pub fn read(memory: &dyn TargetMemory, build: &Build, address: u64, identity: u64) -> Option<Self> {
        let layout = build.layout.code;
        let body = address.checked_add(build.header())?;
        let field = |offset: u16| memory.pointer_at(body, offset.into());
        let is_same =
            || is_live_code(memory, build, address) && digest(memory, &build.identity(), address) == Some(identity);
        is_same().then_some(())?;
        let code = Self {
            name: text(memory, build, field(layout.qualified_name)?)?.replace(".<locals>", ""),
            file: text(memory, build, field(layout.file)?)?.into(),
            first_line: memory.u32_at(body + u64::from(layout.first_line))?,
            line_table: field(layout.line_table).and_then(|table| bytes(memory, build, table)).unwrap_or_default(),
            size: memory.u32_at(body)?.saturating_mul(2),
            copies: layout
                .instructions
                .map(|offset| copies(memory, build, body + u64::from(offset)))
                .unwrap_or_default(),
        };
        is_same().then_some(code)
    }

    /// Whether it is the step that the interpreter puts between a class's call and its `__init__`.
    pub fn is_glue(&self) -> bool {
        self.name == "__init__" && *self.file == *self.name
    }

    /// Whether a frame's position lies in a copy of the instructions that was made after this was read.
    pub fn lacks_copy(&self, build: &Build, position: u32) -> bool {
        has_copies(build) && self.offset(build, position).is_none()
    }

    /// A function that has not begun has its first line.
    pub fn line(&self, build: &Build, position: u32) -> Option<u32> {
        match u32::try_from(self.offset(build, position)?) {
            Ok(offset) => lines::line_at(build.minor, &self.line_table, self.first_line, offset),
            Err(_) => Some(self.first_line),
        }
    }

    fn offset(&self, build: &Build, position: u32) -> Option<i32> {
        let within = |start: &u32| {
            Some(position.wrapping_sub(*start) as i32)
                .filter(|&offset| (-2..self.size.into()).contains(&i64::from(offset)))
        };
        match build.minor {
            ..=9 => Some(position as i32),
            10 => (position as i32).checked_mul(2),
            _ => self.copies.iter().find_map(within),
        }
    }

    /// The bytes that it holds on the heap.
    pub fn weight(&self) -> usize {
        self.name.len() + self.file.len() + self.line_table.len() + 4 * self.copies.len()
    }
}

fn is_live_code(memory: &dyn TargetMemory, build: &Build, address: u64) -> bool {
    let header = build.header();
    let is_alive = words_at(memory, address).is_some_and(|words: [u64; 3]| {
        has_references(words, build.is_free_threaded) && (build.is_free_threaded || is_count(words[0]))
    });
    // A type's name follows its number of items.
    let type_name = memory.pointer_at(address, header - 8).and_then(|class| memory.pointer_at(class, header + 8));
    is_alive && type_name.and_then(|name| memory.c_string_at(name, 5)).is_some_and(|name| name == b"code")
}

fn has_copies(build: &Build) -> bool {
    build.is_free_threaded && build.minor >= 14
}

/// The list of copies lies just before the instructions, and begins with its length.
fn copies(memory: &dyn TargetMemory, build: &Build, instructions: u64) -> Vec<u32> {
    let list = memory.pointer_at(instructions - 8, 0).filter(|_| has_copies(build));
    let listed =
        list.and_then(|list| Some(sparse_words(memory, list.checked_add(8)?, memory.u64_at(list)?.min(MAX_COPIES))));
    let all = [instructions].into_iter().chain(listed.unwrap_or_default());
    all.filter(|&address| address != 0).map(|address| address as u32).collect()
}

fn bytes(memory: &dyn TargetMemory, build: &Build, object: u64) -> Option<Vec<u8>> {
    let body = object.checked_add(build.header())?;
    let mut bytes = vec![0; memory.u64_at(body).filter(|&length| length <= MAX_TABLE)? as usize];
    memory.read_exact(body + BYTES_DATA, &mut bytes)?;
    Some(bytes)
}

/// The text of a string that has its characters in its own block, as all but those of subclasses do.
fn text(memory: &dyn TargetMemory, build: &Build, object: u64) -> Option<String> {
    let body = object.checked_add(build.header())?;
    let length = memory.u64_at(body).filter(|&length| length <= MAX_CHARACTERS)? as usize;
    // The state begins with how it is interned, which has a whole byte where threads change it without a lock.
    let state = memory.u32_at(body + STRING_STATE)? >> if has_copies(build) { 8 } else { 2 };
    let width = Some(state as usize & 7).filter(|width| [1, 2, 4].contains(width) && state & 8 != 0)?;
    let is_ascii = state & 16 != 0;
    let fields = match (build.minor >= 12, is_ascii) {
        (true, true) => 24,
        (true, false) => 40,
        (false, true) => 32,
        (false, false) => 56,
    };
    let mut bytes = vec![0; length * width];
    memory.read_exact(body + fields, &mut bytes)?;
    let code_point = |unit: &[u8]| unit.iter().rfold(0, |code, &byte| (code << 8) | u32::from(byte));
    let characters =
        bytes.chunks(width).map(|unit| char::from_u32(code_point(unit)).unwrap_or(char::REPLACEMENT_CHARACTER));
    Some(printable(characters.collect()))
}
