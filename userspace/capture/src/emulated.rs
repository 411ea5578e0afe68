//! Instructions on which a probe is cheap.
//!
//! The kernel emulates a few instructions, and single-steps the rest at several times the cost. So a probe moves from a
//! function's entry to the first emulated instruction, where the disassembly proves that this changes nothing.

use memsampler_disasm::{Arch, Class, ControlFlow, Instruction, Target};

/// The offset in the function `code` of an emulated instruction that every call reaches once, with its arguments, stack
/// and return address as at the entry.
pub(crate) fn emulated_site(arch: Arch, code: &[u8]) -> Option<u64> {
    let mut instructions = arch.instructions(code);
    let site = instructions.clone().flatten().find(|instruction| !may_be_skipped(instruction))?;
    let may_come_back = |instruction: Option<Instruction>| match instruction.map(|instruction| instruction.flow) {
        Some(ControlFlow::Jump(Target::Direct(to)) | ControlFlow::Branch(to)) => (1..=site.address).contains(&to),
        Some(_) => false,
        // Code that does not decode may lead anywhere.
        None => true,
    };
    (is_emulated(&site) && (site.address == 0 || !instructions.any(may_come_back))).then_some(site.address)
}

/// arm64's `paciasp` may not be skipped, because a return probe must replace the return address before it is signed.
fn may_be_skipped(instruction: &Instruction) -> bool {
    matches!(instruction.class, Class::LandingPad | Class::FlagsOnly)
}

/// The kernel emulates direct jumps, and also a push on x86-64 and a read of the program counter on arm64.
fn is_emulated(instruction: &Instruction) -> bool {
    matches!(instruction.class, Class::RelativeJump | Class::PushRegister | Class::PcRelativeAddress)
}

#[cfg(test)]
mod x86_64_tests {
    use super::*;

    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const TEST_RDI: &[u8] = &[0x48, 0x85, 0xff];
    const JE_OVER_ONE: &[u8] = &[0x74, 0x01];
    const PUSH_RBP: &[u8] = &[0x55];
    const RET: &[u8] = &[0xc3];

    fn site(code: &[u8]) -> Option<u64> {
        emulated_site(Arch::X86_64, code)
    }

    #[test]
    fn moves_past_instructions_that_only_set_flags() {
        assert_eq!(site(&[PUSH_RBP, RET].concat()), Some(0));
        assert_eq!(site(&[TEST_RDI, JE_OVER_ONE, PUSH_RBP, RET].concat()), Some(3));
        assert_eq!(site(&[ENDBR64, TEST_RDI, JE_OVER_ONE, PUSH_RBP, RET].concat()), Some(7));
    }

    #[test]
    fn stays_when_an_argument_or_the_stack_changes_first() {
        let sub_rdi = &[0x48, 0x83, 0xef, 0x10][..];
        let sub_rsp = &[0x48, 0x83, 0xec, 0x08][..];
        assert_eq!(site(&[sub_rdi, PUSH_RBP, RET].concat()), None);
        assert_eq!(site(&[ENDBR64, sub_rsp, JE_OVER_ONE, RET, RET].concat()), None);
    }

    #[test]
    fn stays_when_a_loop_comes_back_or_the_code_cannot_be_read() {
        let jump_to_offset_3 = &[0xeb, 0xfb][..];
        assert_eq!(site(&[TEST_RDI, JE_OVER_ONE, RET, jump_to_offset_3].concat()), None);
        assert_eq!(site(&[TEST_RDI, JE_OVER_ONE, &[0x06], RET].concat()), None);
        assert_eq!(site(&[]), None);
    }
}

#[cfg(test)]
mod aarch64_tests {
    use super::*;

    const BTI_C: u32 = 0xd503_245f;
    const CMP_X0_16: u32 = 0xf100_401f;
    const CBZ_OVER_ONE: u32 = 0xb400_0040;
    const ADRP: u32 = 0x9000_0001;
    const RET: u32 = 0xd65f_03c0;

    fn site(code: &[u32]) -> Option<u64> {
        emulated_site(Arch::Aarch64, bytemuck::cast_slice(code))
    }

    #[test]
    fn moves_past_instructions_that_only_set_flags() {
        assert_eq!(site(&[CBZ_OVER_ONE, RET, RET]), Some(0));
        assert_eq!(site(&[BTI_C, CMP_X0_16, ADRP, RET]), Some(8));
    }

    #[test]
    fn stays_when_an_argument_the_stack_or_the_return_address_changes_first() {
        let subs_x0 = 0xf100_4000;
        let push_frame = 0xa9bc_7bfd;
        let sign = 0xd503_233f;
        for first in [subs_x0, push_frame, sign] {
            assert_eq!(site(&[BTI_C, first, ADRP, RET]), None);
        }
    }

    #[test]
    fn stays_when_a_loop_comes_back() {
        let jump_back_two = 0x17ff_fffe;
        assert_eq!(site(&[BTI_C, CBZ_OVER_ONE, RET, jump_back_two]), None);
        assert_eq!(site(&[]), None);
    }
}
