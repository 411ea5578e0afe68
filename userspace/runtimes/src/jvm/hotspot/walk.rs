//! One step up a stack, from a frame in the code cache. At a call, the layouts of x86-64 and arm64 are nearly the same.

use memsampler_unwind::{Position, RawFrame};

use crate::jvm::hotspot::code_cache::{Blob, Kind};
use crate::jvm::hotspot::read_ahead::Rule;
use crate::jvm::hotspot::sites::{FrameError, IS_ARM64, Sites};

type Stack<'a> = &'a dyn Fn(u64) -> Option<u64>;

/// The interpreter keeps these words below its frame pointer.
const CALLER_SP: u64 = 1;
const METHOD: u64 = 3;
const BYTECODE: u64 = if IS_ARM64 { 9 } else { 8 };
const FIXED_WORDS: u64 = BYTECODE + 1;
const MAX_OPERANDS: u64 = 512;
const INTERPRETED: &str = "[interpreted method]";

/// Adds the frames at `at`, and gives their caller if that is certain.
pub(crate) fn step(
    sites: &mut Sites,
    at: Position,
    stack: Stack<'_>,
    time: u64,
    frames: &mut Vec<RawFrame>,
) -> Option<Position> {
    let mut add = |address| frames.push(RawFrame { address, image: None });
    if at.after_call && at.ip == sites.vm.code.entry_return {
        return follow(Rule::FramePointer, at, stack);
    }
    let blob = sites.blob(at.ip.wrapping_sub(at.after_call.into()), time)?;
    let caller = if blob.kind == Kind::Interpreter {
        interpreted(sites, &blob, at, stack, time, add)
    } else {
        let is_deoptimized = at.after_call && blob.deopt_handlers.contains(&Some(at.ip));
        let ip = if is_deoptimized { stack(at.sp.wrapping_add(blob.original_pc?))? } else { at.ip };
        let site = sites.site(&blob, ip, at.after_call, time)?;
        site.frames.iter().copied().for_each(&mut add);
        follow(site.rule?, at, stack)
    };
    // Native code calls Java only through stubs.
    caller.filter(|caller| blob.kind == Kind::Stub || sites.vm.code.contains(caller.ip))
}

fn interpreted(
    sites: &mut Sites,
    interpreter: &Blob,
    at: Position,
    stack: Stack<'_>,
    time: u64,
    mut add: impl FnMut(u64),
) -> Option<Position> {
    let slot = |number: u64| stack(at.bp.wrapping_sub(8 * number));
    let operands = at.sp..at.bp.saturating_sub(8 * FIXED_WORDS);
    // A method that is being entered or left has no frame, so the frame pointer may belong to any caller. If it belongs
    // to an outer frame, a return address lies between it and the stack pointer. The return address of a call that has
    // only just begun does not count.
    let is_operand =
        |address: u64, word| !sites.vm.code.contains(word) || (address == at.sp && interpreter.code.contains(&word));
    let has_no_return_address = || {
        operands.end - operands.start <= 8 * MAX_OPERANDS
            && operands.clone().step_by(8).all(|at| stack(at).is_some_and(|word| is_operand(at, word)))
    };
    // On arm64 that return address may be in a register.
    let is_whole = operands.start <= operands.end && (at.after_call || (!IS_ARM64 && has_no_return_address()));
    if !is_whole {
        add(sites.numbers.of_stub(INTERPRETED));
        return None;
    }
    // The bytecode's address is saved only for a call.
    let bytecode = if at.after_call { Some(slot(BYTECODE)?) } else { None };
    let can_name = sites.vm.knows_frames() && sites.vm.knows_names();
    match if can_name { sites.interpreted(slot(METHOD)?, bytecode, time) } else { Err(FrameError::Unnamed) } {
        Ok(Some(frame)) => add(frame),
        Ok(None) => {}
        Err(FrameError::Unnamed) => add(sites.numbers.of_stub(INTERPRETED)),
        Err(FrameError::NoMethod) => return None,
    }
    // The caller's stack pointer was moved to make room for the locals.
    let caller = follow(Rule::FramePointer, at, stack)?;
    // On arm64 an interpreted caller's lies below room for its operands, and this frame may have taken that room.
    let sp = if IS_ARM64 { slot(CALLER_SP)?.max(caller.sp) } else { slot(CALLER_SP)? };
    (sp > at.bp).then_some(Position { sp, ..caller })
}

fn follow(rule: Rule, at: Position, stack: Stack<'_>) -> Option<Position> {
    let (slot, bp) = match rule {
        Rule::FramePointer => (at.bp.checked_add(8).filter(|_| at.bp >= at.sp)?, stack(at.bp)?),
        Rule::Stack { return_address, saved_bp } => {
            let bp = saved_bp.map_or(Some(at.bp), |offset| stack(at.sp.checked_add(offset)?))?;
            (at.sp.checked_add(return_address)?, bp)
        }
    };
    Some(Position { ip: stack(slot)?, sp: slot.checked_add(8)?, bp, after_call: true })
}
