//! The kernel emulates what reads or writes the program counter.

use memsampler_disasm::aarch64::{Flow, INSTRUCTION_BYTES, instructions};

pub(crate) fn emulated_site(code: &[u8]) -> Option<u64> {
    let mut placed = (0..).step_by(INSTRUCTION_BYTES as usize).zip(instructions(code));
    let (site, instruction): (u64, _) = placed.clone().find(|&(_, instruction)| !only_sets_flags(instruction))?;
    let comes_back = |(offset, instruction): (u64, u32)| match Flow::of(instruction) {
        Flow::Jump(distance) | Flow::Branch(distance) => (1..=site).contains(&offset.wrapping_add_signed(distance)),
        _ => false,
    };
    (is_emulated(instruction) && (site == 0 || !placed.any(comes_back))).then_some(site)
}

/// Not `paciasp`: a return probe must replace the return address before that signs it.
fn only_sets_flags(instruction: u32) -> bool {
    let is_landing_pad_or_nop = instruction & 0xffff_ff3f == 0xd503_241f || instruction == 0xd503_201f;
    // `adds`, `subs` and `ands` into the zero register, each with an immediate and with a register.
    let compares = [(0x3f80_001f, 0x3100_001f), (0x3f00_001f, 0x2b00_001f)];
    let tests = [(0x7f80_001f, 0x7200_001f), (0x7f00_001f, 0x6a00_001f)];
    is_landing_pad_or_nop || compares.into_iter().chain(tests).any(|(mask, bits)| instruction & mask == bits)
}

fn is_emulated(instruction: u32) -> bool {
    let is_adr_or_adrp = instruction & 0x1f00_0000 == 0x1000_0000;
    is_adr_or_adrp || matches!(Flow::of(instruction), Flow::Jump(_) | Flow::Branch(_))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BTI_C: u32 = 0xd503_245f;
    const CMP_X0_16: u32 = 0xf100_401f;
    const CBZ_OVER_ONE: u32 = 0xb400_0040;
    const ADRP: u32 = 0x9000_0001;
    const RET: u32 = 0xd65f_03c0;

    fn site(code: &[u32]) -> Option<u64> {
        emulated_site(bytemuck::cast_slice(code))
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
