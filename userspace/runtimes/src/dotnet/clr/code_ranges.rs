//! The runtime's map from addresses to its ranges of code, the `RangeSection`s of `src/coreclr/vm/codeman.h`.

use memsampler_facts::AddrRange;
use memsampler_process::TargetMemory;

use super::globals::Globals;
use super::words::Words;
use crate::api::words::{is_address, words_at};

const MAX_SECTIONS: usize = 1 << 16;
const IS_COLLECTIBLE: u64 = 1;
const IS_CODE_HEAP: u64 = 2;
/// From .NET 8 on the map is a tree, each of whose levels takes these eight bits of an address.
const LEVEL_SHIFTS: [u32; 5] = [49, 41, 33, 25, 17];
/// This bit of a pointer in the tree says that its target may be unloaded.
const POINTER_FLAG: u64 = 1;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Contents {
    /// What the JIT has compiled, with the address of the `HeapList` that describes it.
    Compiled(u64),
    /// The ReadyToRun image of this module.
    Precompiled(u64),
    Stubs,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CodeRange {
    pub range: AddrRange,
    pub contents: Contents,
    /// Whether other code may later take the place of its code.
    pub is_collectible: bool,
}

pub(crate) fn find(memory: &dyn TargetMemory, globals: &Globals, address: u64) -> Option<CodeRange> {
    let map = *globals.slots.first()?;
    if globals.version() >= 8 { in_tree(memory, map, address) } else { in_list(memory, map, address) }
}

fn in_list(memory: &dyn TargetMemory, head: u64, address: u64) -> Option<CodeRange> {
    let mut next = memory.address_at(head, 0)?;
    for _ in 0..MAX_SECTIONS {
        let [start, end, _manager, following, _last_used, flags, owner] = words_at(memory, next)?;
        if (start..end).contains(&address) {
            let contents =
                if flags & IS_CODE_HEAP == 0 { Contents::Precompiled(owner) } else { Contents::Compiled(owner) };
            return code_range(start..end, contents, flags);
        }
        next = following;
    }
    None
}

fn in_tree(memory: &dyn TargetMemory, root: u64, address: u64) -> Option<CodeRange> {
    let descend = |level, shift| Some(memory.address_at(level, 8 * (address >> shift & 0xff))? & !POINTER_FLAG);
    let mut fragment = LEVEL_SHIFTS.into_iter().try_fold(root, descend)?;
    for _ in 0..MAX_SECTIONS {
        let [next, start, end, section] = words_at(memory, fragment)?;
        if (start..end).contains(&address) {
            let [start, end, flags, _manager, module, heap] = words_at(memory, section)?;
            let contents = match module {
                0 if flags & IS_CODE_HEAP == 0 => Contents::Stubs,
                0 => Contents::Compiled(heap),
                _ => Contents::Precompiled(module),
            };
            return code_range(start..end, contents, flags).filter(|found| found.range.contains(&address));
        }
        fragment = next & !POINTER_FLAG;
    }
    None
}

fn code_range(range: AddrRange, contents: Contents, flags: u64) -> Option<CodeRange> {
    let is_sound = is_address(range.start) && is_address(range.end);
    is_sound.then_some(CodeRange { range, contents, is_collectible: flags & IS_COLLECTIBLE != 0 })
}
