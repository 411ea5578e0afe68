//! Recognizes a patchpoint, which is the call that begins .NET's on-stack replacement. This knows x86-64 only.

use memsampler_unwind::OSR_CALL_BYTES;

/// Whether `code` ends in `jg` over `lea rdi, [rbp - counter]`, the loading of esi, and a call.
pub(super) fn is_patchpoint(code: &[u8; OSR_CALL_BYTES]) -> bool {
    (0..OSR_CALL_BYTES).any(|start| match &code[start..] {
        [0x7f, skipped, body @ ..] if usize::from(*skipped) == body.len() => match body {
            [0x48, 0x8d, 0x7d, _, rest @ ..] | [0x48, 0x8d, 0xbd, _, _, _, _, rest @ ..] => {
                matches!(rest, [0xbe, _, _, _, _, 0xe8, _, _, _, _] | [0x33, 0xf6, 0xe8, _, _, _, _])
            }
            _ => false,
        },
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn needs_the_jump_to_end_where_the_call_returns() {
        let mut code = [0x90; OSR_CALL_BYTES];
        code[3..].copy_from_slice(&[0x7f, 14, 0x48, 0x8d, 0x7d, 0xb8, 0xbe, 3, 0, 0, 0, 0xe8, 1, 2, 3, 4]);
        assert!(is_patchpoint(&code));
        code[4] = 15;
        assert!(!is_patchpoint(&code));
    }
}
