//! The kernel emulates a push and a direct jump.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

pub(crate) fn emulated_site(code: &[u8]) -> Option<u64> {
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
        let sub_rdi = &[0x48, 0x83, 0xef, 0x10][..];
        let sub_rsp = &[0x48, 0x83, 0xec, 0x08][..];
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
