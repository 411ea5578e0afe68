//! The jumps, calls and returns of x86-64.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, OpKind};

use super::{Flow, Operand};

/// The first instruction of `bytes`, and its size.
pub(super) fn decode(bytes: &[u8], address: u64) -> Option<(Flow, u64)> {
    let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    let operand = match instruction.op0_kind() {
        OpKind::NearBranch64 => Operand::Address(instruction.near_branch_target()),
        OpKind::Memory if instruction.is_ip_rel_memory_operand() => Operand::Slot(instruction.ip_rel_memory_address()),
        _ => Operand::Computed,
    };
    let flow = match (instruction.code(), instruction.flow_control()) {
        (Code::INVALID, _) => return None,
        (Code::Endbr64, _) => Flow::Landing,
        (Code::Retnq, _) => Flow::Return,
        (_, FlowControl::Return) => Flow::Jump(Operand::Computed),
        (_, FlowControl::UnconditionalBranch | FlowControl::IndirectBranch) => Flow::Jump(operand),
        (_, FlowControl::ConditionalBranch) => Flow::Branch(instruction.near_branch_target()),
        (_, FlowControl::Call | FlowControl::IndirectCall) => Flow::Call(operand),
        _ => Flow::Next,
    };
    Some((flow, instruction.len() as u64))
}
