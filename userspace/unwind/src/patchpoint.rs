//! .NET's on-stack replacement.
//!
//! A method that loops for long goes on in an optimized body, whose frame lies on top of the first one and links past
//! it. The epilogue removes both. But a `while (true)` has no epilogue, and the frame pointers then show the method twice
//! and its caller not at all. This knows the code for x86-64 only.

use memsampler_facts::StackCopy;

use crate::memory;

/// Enough to hold the sequence that [`is_patchpoint`] looks for.
pub(crate) const LOOK_BACK: usize = 19;
const MAX_FRAME_BYTES: u64 = 16 << 10;

/// Whether `code` ends in `jg` over `lea rdi, [rbp - counter]`, the loading of esi, and a call.
pub(crate) fn is_patchpoint(code: &[u8; LOOK_BACK]) -> bool {
    (0..LOOK_BACK).any(|start| match &code[start..] {
        [0x7f, skipped, body @ ..] if usize::from(*skipped) == body.len() => match body {
            [0x48, 0x8d, 0x7d, _, rest @ ..] | [0x48, 0x8d, 0xbd, _, _, _, _, rest @ ..] => {
                matches!(rest, [0xbe, _, _, _, _, 0xe8, _, _, _, _] | [0x33, 0xf6, 0xe8, _, _, _, _])
            }
            _ => false,
        },
        _ => false,
    })
}

/// Where the first body's frame record may be, nearest first: the slots from `sp` up that hold the caller's `bp`.
pub(crate) fn frame_records(stack: &StackCopy<'_>, sp: u64, bp: u64) -> impl Iterator<Item = u64> {
    (sp..bp.min(sp.saturating_add(MAX_FRAME_BYTES)))
        .step_by(8)
        .filter(move |&slot| memory::read(stack, slot) == Some(bp))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn needs_the_jump_to_end_where_the_call_returns() {
        let mut code = [0x90; LOOK_BACK];
        code[3..].copy_from_slice(&[0x7f, 14, 0x48, 0x8d, 0x7d, 0xb8, 0xbe, 3, 0, 0, 0, 0xe8, 1, 2, 3, 4]);
        assert!(is_patchpoint(&code));
        code[4] = 15;
        assert!(!is_patchpoint(&code));
    }
}
