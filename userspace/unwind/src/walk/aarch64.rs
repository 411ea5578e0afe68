//! The steps of a walk on arm64, where a call leaves its return address in the link register.

use std::sync::{Arc, LazyLock};

use framehop::aarch64::{CacheAarch64, UnwindRegsAarch64, UnwinderAarch64};
use framehop::{FrameAddress, Unwinder as _};
use memsampler_facts::StackCopy;

use super::registers::{Registers, Step};
use crate::epilogue::Rule;
use crate::memory;

pub(super) type Tables = UnwinderAarch64<Arc<[u8]>>;
pub(super) type TableCache = CacheAarch64;

/// `mov x8, 139; svc 0`: the return from a signal handler.
pub(super) const SIGNAL_RETURN: [u8; 8] = [0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4];
pub(super) const VDSO_HAS_TABLE: bool = false;

/// The bits above these hold a signature. How many there are is the kernel's choice, and a first stack is at their top.
static ADDRESS_MASK: LazyLock<u64> =
    LazyLock::new(|| u64::MAX >> (rustix::param::linux_execfn().as_ptr() as u64).leading_zeros().clamp(12, 28));

/// A thread at a return probe's trampoline has in effect returned already.
pub(super) fn first_registers(stack: &StackCopy<'_>) -> Registers {
    let first = Registers::caller(stack.ip, stack.sp, stack.bp);
    if stack.after_call || stack.ip == stack.trampoline {
        return as_called(stack, first);
    }
    Registers { after_call: false, link: stack.link, ..first }
}

/// Takes the signature off a return address, and puts back one that a return probe replaced.
fn as_called(stack: &StackCopy<'_>, caller: Registers) -> Registers {
    let ip = caller.ip & *ADDRESS_MASK;
    // The trampoline alone may lie higher, where a kernel has 52 bits.
    let is_replaced = ip == stack.trampoline & *ADDRESS_MASK;
    // They come innermost first, each with the stack pointer of its caller.
    match stack.hijacks.iter().find(|&&[sp, _]| is_replaced && sp >= caller.sp) {
        Some(&[sp, original]) => Registers::caller(original & *ADDRESS_MASK, sp, caller.bp),
        None => Registers { ip, ..caller },
    }
}

/// framehop is told where each word is, not what it holds. So it cannot mistake a caller that uses the frame pointer
/// register for data for the end of the stack, and the places can still be moved once the frame's true bottom is known.
pub(super) fn step_by_table(tables: &Tables, cache: &mut TableCache, stack: &StackCopy<'_>, from: Registers) -> Step {
    const LINK: u64 = 1;
    const SLOT: u64 = 1 << 63;
    let address = FrameAddress::from_return_address(from.ip).filter(|_| from.after_call);
    let address = address.unwrap_or(FrameAddress::InstructionPointer(from.ip));
    let mut places = UnwindRegsAarch64::new(LINK, from.sp, from.bp);
    let ip = match tables.unwind_frame(address, &mut places, cache, &mut |address| Ok(address | SLOT)) {
        Ok(Some(ip)) => ip,
        Ok(None) => return Step::Root,
        Err(_) => return Step::Broken,
    };
    let bp_slot = (places.fp() != from.bp).then_some(places.fp() & !SLOT);
    // A frame that saves the frame pointer points it at that slot, unless it was built without frame pointers.
    let shift = bp_slot.filter(|_| !from.is_sp_exact).map_or(0, |slot| from.bp.saturating_sub(slot));
    let read = |slot: u64| memory::read(stack, (slot & !SLOT).checked_add(shift)?);
    let caller = || {
        let ip = if ip == LINK { Some(from.link) } else { read(ip) }.filter(|&ip| ip != 0)?;
        Some(Registers::caller(ip, places.sp().checked_add(shift)?, bp_slot.map_or(Some(from.bp), read)?))
    };
    caller().map_or(Step::Broken, |caller| Step::Caller(as_called(stack, caller)))
}

pub(super) fn follow(rule: Rule, stack: &StackCopy<'_>, from: Registers) -> Option<Registers> {
    let caller = match rule {
        Rule::Stack { link, bp, size } => {
            (from.is_sp_exact && size >= i64::from(from.after_call)).then_some(())?;
            let saved = |slot: Option<i64>, register| {
                slot.map_or(Some(register), |slot| memory::read(stack, from.sp.checked_add_signed(slot)?))
            };
            Registers::caller(saved(link, from.link)?, from.sp.checked_add_signed(size)?, saved(bp, from.bp)?)
        }
        Rule::Prologue => Registers::caller(from.link, from.sp, from.bp),
        Rule::FrameRecord => {
            let above = from.bp.checked_add(16).filter(|_| from.bp >= from.sp)?;
            Registers::caller(memory::read(stack, from.bp + 8)?, above, memory::read(stack, from.bp)?)
        }
    };
    Some(as_called(stack, Registers { is_sp_exact: matches!(rule, Rule::Stack { .. }), ..caller }))
}

/// The registers that the kernel saved in the `ucontext_t` that a signal handler returns to.
pub(super) fn interrupted(stack: &StackCopy<'_>, from: Registers) -> Option<Registers> {
    // A `siginfo_t`, the start of the context, and the address of the fault come first.
    let saved = |register: u64| memory::read(stack, from.sp.checked_add(128 + 176 + 8 + 8 * register)?);
    let [bp, link, sp, ip] = [saved(29)?, saved(30)?, saved(31)?, saved(32)?];
    Some(first_registers(&StackCopy { ip, sp, bp, link, after_call: false, ..*stack }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signed_trampoline_leads_to_the_caller_and_tells_its_stack_pointer() {
        let signed = 0x0027 << 48 | 0xf00;
        let stack = StackCopy {
            runs: [(0x1000, &[0x1080, signed]), (0, &[])],
            trampoline: 1 << 51 | 0xf00,
            hijacks: &[[0xff0, 1], [0x1040, 42], [0x1090, 2]],
            ..StackCopy::default()
        };
        let caller = follow(Rule::FrameRecord, &stack, Registers::caller(7, 0x1000, 0x1000));
        assert_eq!(caller, Some(Registers::caller(42, 0x1040, 0x1080)));
    }
}
