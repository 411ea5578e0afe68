//! Finds the instructions at which the runtime begins to take an event's stack.
//!
//! The runtime exports no name for them. But EventPipe alone passes one set of flags to `Thread::StackWalkFrames`, so
//! its calls are those that follow the loading of that constant. The compiler inlines them into several functions.

use memsampler_disasm::{Arch, ControlFlow, Target};
use memsampler_process::{Binary, Mapping, Process};
use memsampler_unwind::Image;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ReadRef};

use super::code::outside::known_binary;

/// `ALLOW_ASYNC_STACK_WALK | FUNCTIONSONLY | HANDLESKIPPEDFRAMES | ALLOW_INVALID_OBJECTS`.
const FLAGS: u32 = 0x511;
/// The other arguments, and the epilogue before a tail call, take fewer instructions than this.
const MAX_INSTRUCTIONS_BETWEEN: usize = 16;
const MAX_CODE_BYTES: u64 = 64 << 20;
const MAX_CANDIDATES: usize = 64;
const MAX_CALLS: usize = 8;

/// The offsets of the calls in the mapping's file, or `None` if that does not hold the runtime.
pub(super) fn find(process: &Process, mapping: &Mapping) -> Option<Vec<u64>> {
    known_binary(process, mapping)?;
    let image = Image::without_process(process, mapping)?;
    // The mapping may be only a part of the code, since a runtime that patches its own code changes some pages' access.
    let file = Binary::new(&image.file);
    let (start, size) = ElfFile64::<LittleEndian, _>::parse(&file).ok()?.section_by_name(".text")?.file_range()?;
    let code = file.read_bytes_at(start, size.min(MAX_CODE_BYTES)).ok()?;
    let base = mapping.start.wrapping_sub(mapping.offset).wrapping_add(start);
    let function_at = |offset: usize| {
        let function = image.function_at(base.wrapping_add(offset as u64))?;
        Some(function.start.checked_sub(base)? as usize)
    };
    Some(calls_in(Arch::HOST, code, function_at).into_iter().map(|offset| start + offset).collect())
}

/// The instruction that makes the flags the fourth argument.
fn loading_of_flags(arch: Arch) -> Vec<u8> {
    const MOV_ECX: u8 = 0xb9;
    const MOV_W3: u32 = 0x5280_0003;
    match arch {
        Arch::X86_64 => [&[MOV_ECX][..], &FLAGS.to_le_bytes()].concat(),
        Arch::Aarch64 => (MOV_W3 | FLAGS << 5).to_le_bytes().to_vec(),
    }
}

/// The offsets of the calls in `code`. There are none unless all lead to one function. `function_at` gives the start of
/// the function that holds an offset.
fn calls_in(arch: Arch, code: &[u8], function_at: impl Fn(usize) -> Option<usize>) -> Vec<u64> {
    let loading = loading_of_flags(arch);
    let candidates = memchr::memmem::find_iter(code, &loading).take(MAX_CANDIDATES);
    let calls: Vec<_> = candidates.filter_map(|offset| call_after(arch, code, function_at(offset)?, offset)).collect();
    let is_one_callee = calls.windows(2).all(|pair| pair[0].callee == pair[1].callee);
    if is_one_callee && calls.len() <= MAX_CALLS { calls.iter().map(|call| call.offset).collect() } else { Vec::new() }
}

struct Call {
    offset: u64,
    callee: u64,
}

/// The call or tail call that follows the instruction at `offset`. A probe in the middle of an instruction would break
/// the program, so the function is decoded from its start.
fn call_after(arch: Arch, code: &[u8], function: usize, offset: usize) -> Option<Call> {
    let within = offset.checked_sub(function)? as u64;
    let instructions = arch.instructions(code.get(function..)?).map_while(|instruction| instruction);
    let mut rest = instructions.skip_while(|instruction| instruction.address < within);
    rest.next().filter(|loading| loading.address == within)?;
    let call = rest.take(MAX_INSTRUCTIONS_BETWEEN).find(|instruction| instruction.flow != ControlFlow::Next)?;
    let (ControlFlow::Call(Target::Direct(callee)) | ControlFlow::Jump(Target::Direct(callee))) = call.flow else {
        return None;
    };
    Some(Call { offset: function as u64 + call.address, callee: callee.wrapping_add(function as u64) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PUSH_RBP: &[u8] = &[0x55];
    const POP_RBP: &[u8] = &[0x5d];
    const LOAD_FLAGS: &[u8] = &[0xb9, 0x11, 0x05, 0, 0];

    /// The calls in x86-64 functions that are 16 bytes apart.
    fn calls(functions: &[&[&[u8]]]) -> Vec<u64> {
        let padded = |parts: &&[&[u8]]| parts.concat().into_iter().chain([0xcc; 16]).take(16);
        let code: Vec<u8> = functions.iter().flat_map(padded).collect();
        calls_in(Arch::X86_64, &code, |offset| Some(offset / 16 * 16))
    }

    #[test]
    fn calls_and_tail_calls_count_if_all_lead_to_one_function() {
        let call_to_64: &[&[u8]] = &[PUSH_RBP, LOAD_FLAGS, &[0xe8, 53, 0, 0, 0]];
        assert_eq!(calls(&[call_to_64, &[LOAD_FLAGS, POP_RBP, &[0xe9, 37, 0, 0, 0]]]), [6, 22]);
        assert_eq!(calls(&[call_to_64, &[LOAD_FLAGS, POP_RBP, &[0xe9, 38, 0, 0, 0]]]), [0; 0]);
    }

    #[test]
    fn the_same_bytes_inside_another_instruction_do_not_count() {
        let load_64_bits = &[0x48, 0xb8][..];
        assert_eq!(calls(&[&[load_64_bits, LOAD_FLAGS, &[0x90; 3], &[0xe8, 0, 0, 0, 0]]]), [0; 0]);
    }

    #[test]
    fn arm64_has_the_flags_in_its_fourth_register() {
        let code = [0x5280_a223u32, 0xaa1f_03e4, 0x9400_0010].map(u32::to_le_bytes).concat();
        assert_eq!(calls_in(Arch::Aarch64, &code, |_| Some(0)), [8]);
    }
}
