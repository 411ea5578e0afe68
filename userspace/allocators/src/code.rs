//! Where a function's instructions lead.
//!
//! A function that may throw cannot have a return probe, so the instructions by which it leaves are probed instead. A
//! probe in the middle of an instruction corrupts the target, so each one must be proved: its function's extent is on
//! record, all of that decodes, and every jump into it lands on an instruction.

mod aarch64;
mod x86_64;

use std::cell::{Cell, OnceCell};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use object::elf;

use crate::binary::{Binary, Symbol};

/// Far larger than any allocator function.
pub(crate) const MAX_FUNCTION_BYTES: u64 = 64 << 10;
/// Of one function: itself, its cold parts, and what it jumps to.
const MAX_PARTS: usize = 32;
const MAX_EXITS: usize = 128;
/// How many symbols may be compared for one file, which bounds the time that a crafted one takes.
const WORK: usize = 1 << 28;
/// Decoding one byte, in the same unit.
const WORK_PER_BYTE: usize = 256;
/// The longest stub that leads to an import.
const STUB_BYTES: u64 = 20;
/// These return their first argument, so a jump to one is as good as a return.
const ECHOES: [&str; 6] = ["memset", "memcpy", "memmove", "__memset_chk", "__memcpy_chk", "__memmove_chk"];

/// Where an instruction sends the processor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Flow {
    /// Only to the next one, or to nowhere that matters here.
    Next,
    /// A marker for indirect jumps, which does nothing.
    Landing,
    Return,
    Jump(Operand),
    /// A jump that depends on a condition.
    Branch(u64),
    Call(Operand),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Operand {
    Address(u64),
    /// The address in the word at this address.
    Slot(u64),
    Computed,
}

/// What a jump or a call reaches, past any stub.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Destination<'data> {
    Here(u64),
    Import(&'data str),
    Unknown,
}

/// The ways out of one function.
#[derive(Debug, Default)]
pub(crate) struct Exits {
    /// Each address, with the argument that holds the result there, or 0 at a return.
    pub sites: BTreeMap<u64, u8>,
    /// Whether some calls may end elsewhere.
    pub is_partial: bool,
}

pub(crate) struct Code<'file, 'data> {
    binary: &'file Binary<'data>,
    extents: OnceCell<Vec<Range<u64>>>,
    imports: OnceCell<HashMap<u64, &'data str>>,
    work_left: Cell<usize>,
}

impl<'file, 'data> Code<'file, 'data> {
    pub fn new(binary: &'file Binary<'data>) -> Self {
        Self { binary, extents: OnceCell::new(), imports: OnceCell::new(), work_left: Cell::new(WORK) }
    }

    fn spend(&self, work: usize) -> Option<()> {
        self.work_left.get().checked_sub(work).map(|left| self.work_left.set(left))
    }

    /// The first of `items` that passes `test`, if there is work left to look for it.
    fn search<'a, T>(&self, items: &'a [T], test: impl Fn(&T) -> bool) -> Option<&'a T> {
        self.spend(items.len())?;
        items.iter().find(|item| test(item))
    }

    fn extent(&self, address: u64) -> Option<Range<u64>> {
        let span = |symbol: &Symbol<'_>| symbol.address..symbol.address.saturating_add(symbol.size);
        let named = self.search(&self.binary.functions.all, |symbol| span(symbol).contains(&address)).map(span);
        let unnamed = || self.extents.get_or_init(|| self.binary.unwind_extents());
        named.or_else(|| self.search(unnamed(), |span| span.contains(&address)).cloned())
    }

    /// Every instruction of the function that has one at `address`.
    fn instructions(&self, address: u64) -> Option<Vec<(u64, Flow)>> {
        let span = self.extent(address).filter(|span| span.end - span.start <= MAX_FUNCTION_BYTES)?;
        let bytes = self.binary.code(&span)?;
        let mut all = Vec::new();
        self.spend(bytes.len() * WORK_PER_BYTE)?;
        let mut at = span.start;
        while at < span.end {
            let (flow, size) = self.decode(bytes.get((at - span.start) as usize..)?, at)?;
            all.push((at, flow));
            at = at.checked_add(size)?;
        }
        all.iter().any(|&(at, _)| at == address).then_some(all)
    }

    fn decode(&self, bytes: &[u8], address: u64) -> Option<(Flow, u64)> {
        match self.binary.machine {
            elf::EM_X86_64 => x86_64::decode(bytes, address),
            elf::EM_AARCH64 => aarch64::decode(bytes, address),
            _ => None,
        }
    }

    /// The first thing that the code at `address` does, if that is to jump.
    fn first_jump(&self, address: u64) -> Option<Operand> {
        let bytes = (1..=STUB_BYTES).rev().find_map(|size| self.binary.code(&(address..address.checked_add(size)?)))?;
        let (first, size) = self.decode(bytes, address)?;
        let skipped = if first == Flow::Landing { size } else { 0 };
        match self.decode(bytes.get(skipped as usize..)?, address.checked_add(skipped)?)?.0 {
            Flow::Jump(operand) => Some(operand),
            _ => None,
        }
    }

    /// An import that the file defines itself is taken to be bound there.
    fn destination(&self, operand: Operand) -> Destination<'data> {
        let slot = match operand {
            Operand::Address(address) => match self.first_jump(address) {
                Some(Operand::Slot(slot)) => slot,
                _ => return Destination::Here(address),
            },
            Operand::Slot(slot) => slot,
            Operand::Computed => return Destination::Unknown,
        };
        let Some(&name) = self.imports.get_or_init(|| self.binary.imports()).get(&slot) else {
            return Destination::Unknown;
        };
        let own = self.search(&self.binary.functions.all, |symbol| symbol.name == name);
        own.map_or(Destination::Import(name), |symbol| Destination::Here(symbol.address))
    }

    /// Where the function at `entry` goes, if it does nothing but jump there.
    pub fn forwards_to(&self, entry: u64) -> Option<Destination<'data>> {
        self.first_jump(entry).map(|operand| self.destination(operand))
    }

    /// Whether the function at `entry` calls or jumps to `wanted`, with at most `depth` functions in between.
    pub fn reaches(&self, entry: u64, depth: u32, wanted: &impl Fn(Destination<'data>) -> bool) -> bool {
        let all = self.instructions(entry).unwrap_or_default();
        let operands = all.iter().filter_map(|(_, flow)| match *flow {
            Flow::Jump(operand) | Flow::Call(operand) => Some(operand),
            Flow::Branch(address) => Some(Operand::Address(address)),
            _ => None,
        });
        let outward = operands.filter(|operand| !matches!(*operand, Operand::Address(to) if has(&all, to)));
        outward.take(MAX_PARTS).map(|operand| self.destination(operand)).any(|destination| match destination {
            _ if wanted(destination) => true,
            Destination::Here(callee) if depth > 0 => self.reaches(callee, depth - 1, wanted),
            _ => false,
        })
    }

    /// `None` unless they can be proved. A jump to a function that `is_probed` needs no exit: that one takes over the call.
    pub fn exits(&self, entry: u64, is_probed: impl Fn(Destination<'data>) -> bool) -> Option<Exits> {
        let mut exits = Exits::default();
        let mut parts = Vec::<Vec<(u64, Flow)>>::new();
        let mut pending = vec![entry];
        while let Some(address) = pending.pop() {
            if let Some(part) = parts.iter().find(|part| spans(part, address)) {
                has(part, address).then_some(())?;
                continue;
            }
            let part = self.instructions(address).filter(|_| parts.len() < MAX_PARTS)?;
            for &(at, flow) in &part {
                let operand = match flow {
                    Flow::Jump(operand) => operand,
                    Flow::Branch(to) => Operand::Address(to),
                    Flow::Return => {
                        exits.sites.insert(at, 0);
                        continue;
                    }
                    _ => continue,
                };
                let destination = match operand {
                    Operand::Address(to) if spans(&part, to) => Destination::Here(to),
                    _ => self.destination(operand),
                };
                match destination {
                    Destination::Here(to) if spans(&part, to) => pending.push(to),
                    _ if is_probed(destination) => {}
                    Destination::Here(to) => pending.push(to),
                    Destination::Import(name) if ECHOES.contains(&name) && matches!(flow, Flow::Jump(_)) => {
                        exits.sites.insert(at, 1);
                    }
                    _ => exits.is_partial = true,
                }
            }
            parts.push(part);
        }
        Some(exits).filter(|exits| exits.sites.len() <= MAX_EXITS)
    }
}

fn spans(part: &[(u64, Flow)], address: u64) -> bool {
    part.first().zip(part.last()).is_some_and(|(first, last)| (first.0..=last.0).contains(&address))
}

fn has(part: &[(u64, Flow)], address: u64) -> bool {
    part.binary_search_by_key(&address, |&(at, _)| at).is_ok()
}
