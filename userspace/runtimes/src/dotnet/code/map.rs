//! The JIT's map from IL to machine code, and the lines that it gives together with a PDB.
//!
//! An entry says only where a statement's code begins. The optimizer drops the entries of some statements and keeps
//! their code, which then seems to belong to the preceding statement. That is why exceptions' stack traces can be many
//! lines off. In such a method an entry is trusted only up to the next jump, and the entries next to the dropped
//! statement are not trusted at all.

#[cfg(test)]
pub(super) mod tests;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

#[cfg(target_arch = "x86_64")]
use iced_x86::{Decoder, DecoderOptions, FlowControl};
use memsampler_facts::runtime::CodePart;
use memsampler_symbolize::pdb::Pdb;

use crate::api::cursor::Cursor;

/// The runtime truncates a map at this many entries. Such a map is ignored, since its entries would also cover the code
/// of the missing ones.
const CUT_LENGTH: usize = 7000;
/// From here up, IL offsets stand for the epilogue, the prologue, and code of no statement.
const NOT_IL: u32 = -3i32 as u32;
/// An IL instruction that calls or allocates has this size.
const CALL_BYTES: u32 = 5;
/// The largest method whose machine code is searched for jumps.
pub(super) const MAX_CODE_BYTES: u32 = 1 << 20;

/// A sequence point.
pub(crate) struct Statement<'a> {
    pub offset: u32,
    /// Its file and line, unless the compiler added it.
    pub source: Option<(&'a Arc<str>, u32)>,
}

/// The statements of the method with this token, in order.
pub(super) fn statements(pdb: &Pdb, token: u32) -> Vec<Statement<'_>> {
    let source = |point| pdb.file(point).filter(|file| !file.is_empty() && point.line > 0).zip(Some(point.line));
    pdb.points(token).iter().map(|point| Statement { offset: point.offset, source: source(point) }).collect()
}

/// A method, and which of its compilations: each tier and each on-stack replacement has its own.
pub(crate) type Version = (u64, u64);

pub(crate) struct IlMap {
    pub version: Version,
    /// Offsets in the machine code and in the IL, in order. Empty if the map cannot be trusted.
    entries: Box<[(u32, u32)]>,
}

impl IlMap {
    pub fn new(version: Version, mut entries: Vec<(u32, u32)>) -> Self {
        entries.sort_unstable();
        Self { version, entries: entries.into() }
    }

    /// Decodes an IL map event, whose layout is the same in the live session and the rundown.
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let mut fields = Cursor::new(payload);
        let version = (fields.u64()?, fields.u64()?);
        let _extent = fields.u8()?;
        let count = usize::from(fields.u16()?);
        let mut il = Cursor::new(fields.bytes(4 * count)?);
        let mut native = Cursor::new(fields.bytes(4 * count)?);
        // A nonzero IL version means that a profiler has replaced the IL, while the PDB still describes the original.
        let is_rewritten = fields.skip(2).and_then(Cursor::u64).is_some_and(|il_version| il_version != 0);
        let count = if is_rewritten || count >= CUT_LENGTH { 0 } else { count };
        Some(Self::new(version, (0..count).map(|_| native.u32().zip(il.u32())).collect::<Option<_>>()?))
    }

    pub fn weight(&self) -> usize {
        size_of_val(&*self.entries)
    }

    /// Splits the method's code into parts by source line. `statements` must be sorted by offset. `block_starts` is
    /// called only if the map lacks a statement, and if it then returns `None` there are no lines.
    pub fn parts(&self, statements: &[Statement], block_starts: impl FnOnce() -> Option<Vec<u32>>) -> Box<[CodePart]> {
        let unreliable = self.unreliable(statements);
        let Some(block_starts) = unreliable.as_ref().map_or(Some(Vec::new()), |_| block_starts()) else {
            return [].into();
        };
        let source_at = |il| {
            let index = statements.partition_point(|statement| statement.offset <= il).checked_sub(1)?;
            statements[index].source.filter(|_| unreliable.as_ref().is_none_or(|unreliable| !unreliable[index]))
        };
        let mut starts: BTreeMap<u32, _> = block_starts.into_iter().map(|offset| (offset, None)).collect();
        for entries in self.entries.chunk_by(|one, next| one.0 == next.0) {
            let mut sources = entries.iter().filter(|&&(_, il)| il < NOT_IL).map(|&(_, il)| source_at(il));
            // If statements of different lines begin at one address, the code could belong to any, so it gets no line.
            starts.insert(
                entries[0].0,
                sources.next().flatten().filter(|&first| sources.all(|other| other == Some(first))),
            );
        }
        let mut last = None;
        let changes = starts.into_iter().filter(|&(_, source)| std::mem::replace(&mut last, source) != source);
        changes
            .map(|(offset, source)| CodePart { offset, source: source.map(|(file, line)| (Arc::clone(file), line)) })
            .collect()
    }

    /// Returns `Some` if the map lacks a statement that may contain a call. The flags mark the neighbouring statements
    /// that may have absorbed its code.
    fn unreliable(&self, statements: &[Statement]) -> Option<Vec<bool>> {
        let offsets: HashSet<u32> = self.entries.iter().map(|&(_, il)| il).collect();
        let (mapped, lost): (Vec<usize>, Vec<usize>) =
            (0..statements.len()).partition(|&index| offsets.contains(&statements[index].offset));
        let may_call = |&index: &usize| {
            statements.get(index + 1).is_none_or(|next| next.offset - statements[index].offset >= CALL_BYTES)
        };
        let mut unreliable = None;
        for index in lost.into_iter().filter(may_call) {
            let marks = unreliable.get_or_insert_with(|| vec![false; statements.len()]);
            let (before, after) = mapped.split_at(mapped.partition_point(|&other| other < index));
            for &neighbour in before.last().into_iter().chain(after.first()) {
                marks[neighbour] |= statements[neighbour].source != statements[index].source;
            }
        }
        unreliable
    }
}

/// The offsets in a method's machine code that follow a jump, or that one leads to.
#[cfg(target_arch = "aarch64")]
pub(super) fn block_starts(code: &[u8]) -> Option<Vec<u32>> {
    use memsampler_disasm::aarch64::{Flow, instructions};
    let mut starts = Vec::new();
    for (offset, instruction) in (0i64..).step_by(4).zip(instructions(code)) {
        match Flow::of(instruction) {
            Flow::Next | Flow::Call => {}
            Flow::Jump(distance) | Flow::Branch(distance) => starts.extend([offset + 4, offset + distance]),
            _ => starts.push(offset + 4),
        }
    }
    Some(starts.into_iter().filter(|start| (0..code.len() as i64).contains(start)).map(|start| start as u32).collect())
}

/// The offsets in a method's machine code that follow a jump, or that one leads to.
#[cfg(target_arch = "x86_64")]
pub(super) fn block_starts(code: &[u8]) -> Option<Vec<u32>> {
    let mut starts = Vec::new();
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        match instruction.flow_control() {
            _ if instruction.is_invalid() => return None,
            FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => {}
            _ => starts.extend([instruction.next_ip(), instruction.near_branch_target()]),
        }
    }
    Some(starts.into_iter().filter(|&start| start < code.len() as u64).map(|start| start as u32).collect())
}
