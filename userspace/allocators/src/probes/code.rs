//! Follows a function's jumps and calls, to find its exits and the functions that it ends in.
//!
//! A function that may throw cannot have a return probe, so the instructions by which it leaves are probed instead. A
//! probe in the middle of an instruction corrupts the target, so each one must be proved: its function's extent is on
//! record, all of that decodes, and every jump into it lands on an instruction.

use std::cell::{Cell, OnceCell};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use memsampler_disasm::{Class, ControlFlow, Instruction, Target};

use super::binary::{Binary, Symbol};

/// The largest function that is decoded, which is far larger than any allocator function.
pub(crate) const MAX_FUNCTION_BYTES: u64 = 64 << 10;
/// The most parts that are followed for one function: itself, its cold parts, and what it jumps to.
const MAX_PARTS: usize = 32;
const MAX_EXITS: usize = 128;
/// How many symbols may be compared for one file, which bounds the time that a crafted one takes.
const MAX_WORK: usize = 1 << 28;
/// The cost of decoding one byte, counted in comparisons of symbols.
const WORK_PER_BYTE: usize = 256;
/// The longest stub that leads to an import.
const STUB_BYTES: u64 = 20;
/// These return their first argument, so a jump to one is as good as a return.
const RETURN_FIRST_ARGUMENT: [&str; 6] =
    ["memset", "memcpy", "memmove", "__memset_chk", "__memcpy_chk", "__memmove_chk"];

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
        Self { binary, extents: OnceCell::new(), imports: OnceCell::new(), work_left: Cell::new(MAX_WORK) }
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
        let range = |symbol: &Symbol<'_>| symbol.address..symbol.address.saturating_add(symbol.size);
        let named = self.search(&self.binary.functions.all, |symbol| range(symbol).contains(&address)).map(range);
        let unnamed = || self.extents.get_or_init(|| self.binary.unwind_extents());
        named.or_else(|| self.search(unnamed(), |range| range.contains(&address)).cloned())
    }

    /// Every instruction of the function that has one at `address`.
    fn instructions(&self, address: u64) -> Option<Vec<Instruction>> {
        let range = self.extent(address).filter(|range| range.end - range.start <= MAX_FUNCTION_BYTES)?;
        let bytes = self.binary.code(&range)?;
        let mut all = Vec::new();
        self.spend(bytes.len() * WORK_PER_BYTE)?;
        let mut at = range.start;
        while at < range.end {
            let instruction = self.decode(bytes.get((at - range.start) as usize..)?, at)?;
            all.push(instruction);
            at = at.checked_add(instruction.size)?;
        }
        has_instruction_at(&all, address).then_some(all)
    }

    fn decode(&self, bytes: &[u8], address: u64) -> Option<Instruction> {
        let mut instruction = self.binary.arch?.decode_with_stubs(bytes, address)?;
        // Only a plain return can be an exit. The kernel cannot probe one that authenticates its address, for example.
        if instruction.flow == ControlFlow::Return && instruction.class != Class::PlainReturn {
            instruction.flow = ControlFlow::Jump(Target::Computed);
        }
        Some(instruction)
    }

    /// Where the code at `address` jumps to, if that is the first thing that it does.
    fn first_jump(&self, address: u64) -> Option<Target> {
        let bytes = (1..=STUB_BYTES).rev().find_map(|size| self.binary.code(&(address..address.checked_add(size)?)))?;
        let first = self.decode(bytes, address)?;
        let skipped = if first.class == Class::LandingPad { first.size } else { 0 };
        match self.decode(bytes.get(skipped as usize..)?, address.checked_add(skipped)?)?.flow {
            ControlFlow::Jump(target) => Some(target),
            _ => None,
        }
    }

    /// Follows `target` through any stub. An import that the file defines itself is assumed to be bound to that
    /// definition.
    fn destination(&self, target: Target) -> Destination<'data> {
        let pointer = match target {
            Target::Direct(address) => match self.first_jump(address) {
                Some(Target::Pointer(pointer)) => pointer,
                _ => return Destination::Here(address),
            },
            Target::Pointer(pointer) => pointer,
            Target::Computed => return Destination::Unknown,
        };
        let Some(&name) = self.imports.get_or_init(|| self.binary.imports()).get(&pointer) else {
            return Destination::Unknown;
        };
        let own = self.search(&self.binary.functions.all, |symbol| symbol.name == name);
        own.map_or(Destination::Import(name), |symbol| Destination::Here(symbol.address))
    }

    /// Where the function at `entry` goes, if it does nothing but jump there.
    pub fn forwards_to(&self, entry: u64) -> Option<Destination<'data>> {
        self.first_jump(entry).map(|target| self.destination(target))
    }

    /// What the function at `entry` calls or jumps to.
    fn callees(&self, entry: u64) -> Vec<Destination<'data>> {
        let all = self.instructions(entry).unwrap_or_default();
        let targets = all.iter().filter_map(|instruction| match instruction.flow {
            ControlFlow::Jump(target) | ControlFlow::Call(target) => Some(target),
            ControlFlow::Branch(address) => Some(Target::Direct(address)),
            _ => None,
        });
        let outward = targets.filter(|target| !matches!(*target, Target::Direct(to) if has_instruction_at(&all, to)));
        outward.take(MAX_PARTS).map(|target| self.destination(target)).collect()
    }

    /// Whether the function at `entry` calls or jumps to `wanted`, with at most `depth` functions in between.
    pub fn reaches(&self, entry: u64, depth: u32, wanted: &impl Fn(Destination<'data>) -> bool) -> bool {
        self.callees(entry).into_iter().any(|destination| match destination {
            _ if wanted(destination) => true,
            Destination::Here(callee) if depth > 0 => self.reaches(callee, depth - 1, wanted),
            _ => false,
        })
    }

    /// The extents of the whole functions in this file that any of `entries` calls or jumps to.
    fn functions_called_by(&self, entries: impl Iterator<Item = u64>) -> Vec<Range<u64>> {
        let whole = |destination| match destination {
            Destination::Here(address) => self.extent(address).filter(|extent| extent.start == address),
            _ => None,
        };
        let mut extents: Vec<_> = entries.flat_map(|entry| self.callees(entry)).filter_map(whole).collect();
        extents.sort_unstable_by_key(|extent| extent.start);
        extents.dedup();
        extents
    }

    /// The largest function that both call, if it is a large one. If they call none directly, one function may lie in
    /// between.
    pub fn largest_common_callee(&self, one: u64, other: u64) -> Option<Range<u64>> {
        const LARGE: u64 = 2048;
        let largest = |[first, second]: &[Vec<Range<u64>>; 2]| {
            let common = first.iter().filter(|extent| second.contains(extent) && extent.end - extent.start >= LARGE);
            common.max_by_key(|extent| extent.end - extent.start).cloned()
        };
        let direct = [one, other].map(|entry| self.functions_called_by(std::iter::once(entry)));
        let with_indirect = |mut extents: Vec<Range<u64>>| {
            extents.extend(self.functions_called_by(extents.iter().map(|extent| extent.start)));
            extents
        };
        largest(&direct).or_else(|| largest(&direct.map(with_indirect)))
    }

    /// The exits of the function at `entry`, or `None` unless they can be proved. A jump to a function that `is_probed`
    /// needs no exit, because that function's own probes take over the call.
    pub fn exits(&self, entry: u64, is_probed: impl Fn(Destination<'data>) -> bool) -> Option<Exits> {
        let mut exits = Exits::default();
        let mut parts = Vec::<Vec<Instruction>>::new();
        let mut pending = vec![entry];
        while let Some(address) = pending.pop() {
            if let Some(part) = parts.iter().find(|part| covers(part, address)) {
                if !has_instruction_at(part, address) {
                    return None;
                }
                continue;
            }
            let part = self.instructions(address).filter(|_| parts.len() < MAX_PARTS)?;
            for &Instruction { address: at, flow, .. } in &part {
                let target = match flow {
                    ControlFlow::Jump(target) => target,
                    ControlFlow::Branch(to) => Target::Direct(to),
                    ControlFlow::Return => {
                        exits.sites.insert(at, 0);
                        continue;
                    }
                    _ => continue,
                };
                let destination = match target {
                    Target::Direct(to) if covers(&part, to) => Destination::Here(to),
                    _ => self.destination(target),
                };
                match destination {
                    Destination::Here(to) if covers(&part, to) => pending.push(to),
                    _ if is_probed(destination) => {}
                    Destination::Here(to) => pending.push(to),
                    Destination::Import(name)
                        if RETURN_FIRST_ARGUMENT.contains(&name) && matches!(flow, ControlFlow::Jump(_)) =>
                    {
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

fn covers(part: &[Instruction], address: u64) -> bool {
    part.first().zip(part.last()).is_some_and(|(first, last)| (first.address..=last.address).contains(&address))
}

fn has_instruction_at(part: &[Instruction], address: u64) -> bool {
    part.binary_search_by_key(&address, |instruction| instruction.address).is_ok()
}
