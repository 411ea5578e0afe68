//! On-stack replacement (OSR), by which a JIT compiler swaps a method's code while the method runs.
//!
//! A method that loops for long goes on in an optimized body, whose frame lies on top of the first one and links past
//! it. The epilogue removes both. But a `while (true)` has no epilogue, and the frame pointers then show the method twice
//! and its caller not at all. Only the runtime knows what the call into the optimized body looks like.

use memsampler_facts::StackCopy;

use crate::memory;

/// How much of the code before a return address an [`IsOsrCall`] sees.
pub const OSR_CALL_BYTES: usize = 19;
/// Whether the code before a return address is a call that begins an on-stack replacement. It is asked on x86-64 only.
pub type IsOsrCall = fn(&[u8; OSR_CALL_BYTES]) -> bool;

const MAX_FRAME_BYTES: u64 = 16 << 10;

/// Where the first body's frame record may be, nearest first: the slots from `sp` up that hold the caller's `bp`.
pub(crate) fn frame_records(stack: &StackCopy<'_>, sp: u64, bp: u64) -> impl Iterator<Item = u64> {
    (sp..bp.min(sp.saturating_add(MAX_FRAME_BYTES)))
        .step_by(8)
        .filter(move |&slot| memory::read(stack, slot) == Some(bp))
}
