//! A method's name and lines, and the methods that were inlined at a place in compiled code.

use std::sync::Arc;

use memsampler_facts::AddrRange;
use memsampler_facts::text::printable;

use crate::jvm::hotspot::compressed::{self, Numbers};
use crate::jvm::hotspot::memory::Memory;
use crate::jvm::hotspot::names::{self, Name};
use crate::jvm::hotspot::tables::Tables;

const HAS_LINES: u64 = 1;
/// This allows about four bytes for each line of the largest possible method.
const MAX_LINE_TABLE: u64 = 64 << 10;
const MAX_SYMBOL: u64 = 2048;
/// The compilers inline some tens of levels.
const MAX_INLINED: usize = 256;

#[cfg_attr(test, derive(Default))]
pub(crate) struct Methods {
    is_biased: bool,
    body: u64,
    body_size: u64,
    body_words: u64,
    flags: u64,
    code_size: u64,
    name: u64,
    signature: u64,
    pool: u64,
    pool_size: u64,
    pool_length: u64,
    holder: u64,
    source_file: Option<SourceFile>,
    class_name: u64,
    class_pool: u64,
    symbol_length: u64,
    symbol_text: u64,
}

/// The offset of the field that says which constant names a class's source file.
#[derive(Clone, Copy)]
enum SourceFile {
    InPool(u64),
    /// As in JDK 11.
    InClass(u64),
}

pub(crate) struct Method {
    pub name: Name,
    /// Empty for a native method.
    pub bytecodes: AddrRange,
    file: Option<Arc<str>>,
    lines: Box<[u8]>,
    is_biased: bool,
}

impl Method {
    pub fn source(&self, bytecode: u32) -> Option<(Arc<str>, u32)> {
        self.file.clone().zip(compressed::line_of(Numbers::new(&self.lines, self.is_biased), bytecode))
    }

    /// Estimates how many bytes this value occupies.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.name.text.len() + self.lines.len()
    }
}

impl Methods {
    pub fn new(tables: &Tables, release: u32) -> Option<Self> {
        let in_pool = tables.at("ConstantPool::_source_file_name_index").map(SourceFile::InPool);
        let in_class = tables.at("InstanceKlass::_source_file_name_index").map(SourceFile::InClass);
        Some(Self {
            // No table describes the encoding of numbers, so only here does the release decide.
            is_biased: Some(release).filter(|&release| release > 0)? >= 20,
            body: tables.at("Method::_constMethod")?,
            body_size: tables.size("ConstMethod")?,
            body_words: tables.at("ConstMethod::_constMethod_size")?,
            flags: tables.at_either("ConstMethod::_flags._flags", "ConstMethod::_flags")?,
            code_size: tables.at("ConstMethod::_code_size")?,
            name: tables.at("ConstMethod::_name_index")?,
            signature: tables.at("ConstMethod::_signature_index")?,
            pool: tables.at("ConstMethod::_constants")?,
            pool_size: tables.size("ConstantPool")?,
            pool_length: tables.at("ConstantPool::_length")?,
            holder: tables.at("ConstantPool::_pool_holder")?,
            source_file: in_pool.or(in_class),
            class_name: tables.at("Klass::_name")?,
            class_pool: tables.at("InstanceKlass::_constants")?,
            symbol_length: tables.at("Symbol::_length")?,
            symbol_text: tables.at("Symbol::_body")?,
        })
    }

    fn symbol(&self, memory: &impl Memory, symbol: u64) -> Option<String> {
        let length = memory.short(symbol, self.symbol_length)?.min(MAX_SYMBOL);
        Some(String::from_utf8_lossy(&memory.bytes(symbol.wrapping_add(self.symbol_text), length)?).into_owned())
    }

    /// Reads the method at `address`. Returns `None` unless its constant pool and its class point to each other and its
    /// signature is well formed, since the address may hold something else.
    pub fn read(&self, memory: &impl Memory, address: u64) -> Option<Method> {
        let body = memory.pointer(address, self.body)?;
        let header = memory.bytes(body, self.body_size)?;
        let header = header.as_slice();
        let pool = header.pointer(0, self.pool)?;
        let class = memory.pointer(pool, self.holder)?;
        // A class that an agent has redefined has a newer pool than its old methods.
        (memory.word(memory.pointer(class, self.class_pool)?, self.holder)? == class).then_some(())?;
        let length = memory.count(pool, self.pool_length)?;
        let constant = |index: u64| {
            let index = Some(index).filter(|index| (1..length).contains(index))?;
            self.symbol(memory, memory.pointer(pool, self.pool_size + 8 * index)?)
        };
        let name = names::of_method(
            &self.symbol(memory, memory.pointer(class, self.class_name)?)?,
            &constant(header.short(0, self.name)?)?,
            &constant(header.short(0, self.signature)?)?,
        )?;
        let start = body.checked_add(self.body_size)?;
        let bytecodes = start..start.checked_add(header.short(0, self.code_size)?)?;
        let rest = (8 * header.count(0, self.body_words)?).saturating_sub(bytecodes.end - body);
        let has_lines = header.short(0, self.flags)? & HAS_LINES != 0;
        let lines = memory.some_bytes(bytecodes.end, if has_lines { rest.min(MAX_LINE_TABLE) } else { 0 }).into();
        let file_index = self.source_file.and_then(|place| match place {
            SourceFile::InPool(field) => memory.short(pool, field),
            SourceFile::InClass(field) => memory.short(class, field),
        });
        let file = file_index.and_then(constant).map(|file| printable(file).into());
        Some(Method { name, bytecodes, file, lines, is_biased: self.is_biased })
    }

    /// Decodes the chain of inlined calls that starts at `offset` in `scopes`. Returns each method's address and
    /// bytecode index, innermost first.
    pub fn scopes(&self, memory: &impl Memory, scopes: u64, methods: u64, mut offset: u64) -> Option<Vec<(u64, u32)>> {
        let mut found = Vec::new();
        while offset != 0 {
            (found.len() < MAX_INLINED).then_some(())?;
            let bytes = memory.some_bytes(scopes.wrapping_add(offset), 15);
            let mut numbers = Numbers::new(&bytes, self.is_biased);
            let caller = numbers.unsigned()?;
            let method = numbers.unsigned()?;
            let bytecode = numbers.unsigned()?;
            // The method's index and the bytecode's index are both stored counting from one.
            found.push((memory.pointer(methods, 8 * u64::from(method.checked_sub(1)?))?, bytecode.saturating_sub(1)));
            offset = caller.into();
        }
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_are_inlined_too_deeply_are_left_out() {
        // The address of one method, and then scopes of four bytes, each with the one before as its caller.
        let note = |level: usize| {
            let caller = if level == 0 { 0 } else { 4 + 4 * level };
            if caller < 192 {
                [caller as u8, 1, 1, 0]
            } else {
                [192 + (caller % 64) as u8, (caller / 64 - 3) as u8, 1, 1]
            }
        };
        let bytes: Vec<u8> = [1; 8].into_iter().chain((0..=MAX_INLINED).flat_map(note)).collect();
        let found = |levels: usize| Some(Methods::default().scopes(&&bytes[..], 0, 0, 4 + 4 * levels as u64)?.len());
        assert_eq!([MAX_INLINED, MAX_INLINED + 1].map(found), [Some(MAX_INLINED), None]);
    }
}
