//! The steps of a walk on x86-64, where a call pushes its return address.

use std::sync::Arc;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Unwinder as _};
use memsampler_facts::StackCopy;

use super::registers::{Registers, Step};
use crate::epilogue::Rule;
use crate::memory;

pub(super) type Tables = UnwinderX86_64<Arc<[u8]>>;
pub(super) type TableCache = CacheX86_64;

/// `mov rax, 15; syscall`: the C library's return from a signal handler.
pub(super) const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

pub(super) const VDSO_HAS_TABLE: bool = true;

/// A thread inside a return probe's trampoline has in effect returned already.
pub(super) fn first_registers(stack: &StackCopy<'_>) -> Registers {
    const TRAMPOLINE_BYTES: u64 = 64;
    const PUSHED_BYTES: u64 = 32;
    let is_returning = stack.ip.wrapping_sub(stack.trampoline) < TRAMPOLINE_BYTES;
    match stack.hijacks.iter().find(|[slot, _]| is_returning && slot.abs_diff(stack.sp) <= PUSHED_BYTES) {
        Some(&[slot, ip]) => Registers::caller(ip, slot + 8, stack.bp),
        None => Registers { after_call: stack.after_call, ..Registers::caller(stack.ip, stack.sp, stack.bp) },
    }
}

pub(super) fn step_by_table(tables: &Tables, cache: &mut TableCache, stack: &StackCopy<'_>, from: Registers) -> Step {
    let address = FrameAddress::from_return_address(from.ip).filter(|_| from.after_call);
    let address = address.unwrap_or(FrameAddress::InstructionPointer(from.ip));
    let mut registers = UnwindRegsX86_64::new(from.ip, from.sp, from.bp);
    let mut has_read = false;
    let mut read = |address| {
        has_read = true;
        memory::read(stack, address).ok_or(())
    };
    match tables.unwind_frame(address, &mut registers, cache, &mut read) {
        Ok(Some(ip)) => Step::Caller(Registers::caller(ip, registers.sp(), registers.bp())),
        // A return address that was read as zero is a hole in the copy, not an end that the table declares.
        Ok(None) if !has_read => Step::Root,
        _ => Step::Broken,
    }
}

pub(super) fn follow(rule: Rule, stack: &StackCopy<'_>, from: Registers) -> Option<Registers> {
    let slot = Some(rule.return_address.address(from.sp, from.bp)).filter(|&slot| slot >= from.sp)?;
    let bp = rule.saved_bp.map_or(Some(from.bp), |saved| memory::read(stack, saved.address(from.sp, from.bp)))?;
    Some(Registers::caller(memory::read(stack, slot)?, slot.checked_add(8)?, bp))
}

/// The registers that the kernel saved in the `ucontext_t` that a signal handler returns to.
pub(super) fn interrupted(stack: &StackCopy<'_>, from: Registers) -> Option<Registers> {
    let saved = |register: u64| memory::read(stack, from.sp.checked_add(40 + 8 * register)?);
    Some(Registers { after_call: false, ..Registers::caller(saved(16)?, saved(15)?, saved(10)?) })
}
