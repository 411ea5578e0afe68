//! Where to put a probe in each allocator function.
//!
//! The kernel emulates a few instructions, and single-steps the rest at several times the cost. So a probe moves from a
//! function's entry to the first emulated instruction, where the disassembly proves that this changes nothing.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail};
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use memsampler_allocators::{ALLOCATORS, EntryPoint, Signature};
use memsampler_process::{Mapping, Process};
use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind};

/// Far larger than any allocator function.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;

/// One place to probe.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Site {
    pub(crate) file_offset: u64,
    pub(crate) emulated: bool,
    pub(crate) signature: Signature,
    /// For [`function_name`].
    pub(crate) function: u16,
}

fn all_entry_points() -> impl Iterator<Item = &'static EntryPoint> {
    ALLOCATORS.iter().flat_map(|allocator| allocator.entry_points())
}

pub(crate) fn function_name(function: u32) -> &'static str {
    all_entry_points().nth(function as usize).map_or("malloc", |entry| entry.name)
}

/// A process's allocator.
pub(crate) struct Located {
    pub(crate) file: File,
    pub(crate) sites: Vec<Site>,
}

pub(crate) fn locate(process: &Process, mappings: &[Mapping]) -> Result<Located> {
    if let Some(name) = memsampler_allocators::unsupported_replacement(mappings) {
        bail!("the process uses {name}, and only glibc's malloc can be probed (--malloc shim wraps any)");
    }
    let found = ALLOCATORS.iter().find_map(|allocator| {
        let file = allocator.locate(process, mappings)?;
        let sites = find(&file, allocator.entry_points(), !crate::programs::is_disabled("moved-probes"));
        sites.iter().any(|site| site.signature == Signature::Free).then_some(Located { file, sites })
    });
    found.context("glibc's malloc was not found in the process")
}

/// A site for each of `entry_points` that `file` defines.
fn find(file: &File, entry_points: &[EntryPoint], may_move: bool) -> Vec<Site> {
    let cache = object::ReadCache::new(file);
    let Ok(elf) = object::File::parse(&cache) else { return Vec::new() };
    let mut sites: Vec<Site> = Vec::new();
    for entry in entry_points {
        let mut functions = elf.dynamic_symbols().chain(elf.symbols()).filter(|found| found.kind() == SymbolKind::Text);
        let Some(symbol) = functions.find(|found| found.is_definition() && found.name() == Ok(entry.name)) else {
            continue;
        };
        let in_file = |segment: object::Segment<'_, '_, _>| {
            let (start, size) = segment.file_range();
            symbol.address().checked_sub(segment.address()).filter(|into| *into < size)?.checked_add(start)
        };
        let Some(entry_offset) = elf.segments().find_map(in_file) else { continue };
        let mut code = vec![0; symbol.size().min(MAX_FUNCTION_BYTES) as usize];
        if file.read_exact_at(&mut code, entry_offset).is_err() {
            continue;
        }
        let emulated_at = emulated_site(&code).filter(|&offset| may_move || offset == 0);
        let file_offset = entry_offset + emulated_at.unwrap_or(0);
        let function = all_entry_points().position(|known| known.name == entry.name).unwrap_or(0) as u16;
        if sites.iter().all(|site| site.file_offset != file_offset) {
            sites.push(Site { file_offset, emulated: emulated_at.is_some(), signature: entry.signature, function });
        }
    }
    sites
}

/// The offset of an emulated instruction that every call reaches once, with its arguments and stack as at the entry.
fn emulated_site(code: &[u8]) -> Option<u64> {
    let instructions: Vec<Instruction> = Decoder::new(64, code, DecoderOptions::NONE).into_iter().collect();
    let site = instructions.iter().find(|instruction| !only_sets_flags(instruction))?;
    if !is_emulated(site) {
        return None;
    }
    let may_come_back = |instruction: &Instruction| match instruction.flow_control() {
        FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => {
            (1..=site.ip()).contains(&instruction.near_branch_target())
        }
        _ => instruction.is_invalid(),
    };
    (site.ip() == 0 || !instructions.iter().any(may_come_back)).then_some(site.ip())
}

fn only_sets_flags(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Endbr64 | Mnemonic::Test | Mnemonic::Cmp)
}

fn is_emulated(instruction: &Instruction) -> bool {
    instruction.code() == Code::Push_r64 || instruction.is_jcc_short_or_near() || instruction.is_jmp_short_or_near()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const TEST_RDI: &[u8] = &[0x48, 0x85, 0xff];
    const JE_OVER_ONE: &[u8] = &[0x74, 0x01];
    const PUSH_RBP: &[u8] = &[0x55];
    const RET: &[u8] = &[0xc3];

    #[test]
    fn moves_past_instructions_that_only_set_flags() {
        assert_eq!(emulated_site(&[PUSH_RBP, RET].concat()), Some(0));
        assert_eq!(emulated_site(&[TEST_RDI, JE_OVER_ONE, PUSH_RBP, RET].concat()), Some(3));
        assert_eq!(emulated_site(&[ENDBR64, TEST_RDI, JE_OVER_ONE, PUSH_RBP, RET].concat()), Some(7));
    }

    #[test]
    fn stays_when_an_argument_or_the_stack_changes_first() {
        let (sub_rdi, sub_rsp) = (&[0x48, 0x83, 0xef, 0x10][..], &[0x48, 0x83, 0xec, 0x08][..]);
        assert_eq!(emulated_site(&[sub_rdi, PUSH_RBP, RET].concat()), None);
        assert_eq!(emulated_site(&[ENDBR64, sub_rsp, JE_OVER_ONE, RET, RET].concat()), None);
    }

    #[test]
    fn stays_when_a_loop_comes_back_or_the_code_cannot_be_read() {
        let jump_to_offset_3 = &[0xeb, 0xfb][..];
        assert_eq!(emulated_site(&[TEST_RDI, JE_OVER_ONE, RET, jump_to_offset_3].concat()), None);
        assert_eq!(emulated_site(&[TEST_RDI, JE_OVER_ONE, &[0x06], RET].concat()), None);
        assert_eq!(emulated_site(&[]), None);
    }
}
