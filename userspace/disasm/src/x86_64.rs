//! x86-64: where an instruction leads, and what it does to `rsp` and `rbp`.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

use crate::instruction::{Class, ControlFlow, Instruction, Target};

/// No instruction is longer than this.
pub const MAX_INSTRUCTION_BYTES: usize = 15;

/// An address, as an offset from the stack pointer or from the frame pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StackAddress {
    /// From `rsp`.
    Sp(i64),
    /// From `rbp`.
    Bp(i64),
}

impl StackAddress {
    /// The address that is `bytes` higher.
    pub fn plus(self, bytes: i64) -> Self {
        match self {
            Self::Sp(offset) => Self::Sp(offset.wrapping_add(bytes)),
            Self::Bp(offset) => Self::Bp(offset.wrapping_add(bytes)),
        }
    }

    /// The absolute address, given the values of the two registers.
    pub fn address(self, sp: u64, bp: u64) -> u64 {
        match self {
            Self::Sp(offset) => sp.wrapping_add_signed(offset),
            Self::Bp(offset) => bp.wrapping_add_signed(offset),
        }
    }

    fn new(base: Register, offset: i64) -> Option<Self> {
        match base {
            Register::RSP => Some(Self::Sp(offset)),
            Register::RBP => Some(Self::Bp(offset)),
            _ => None,
        }
    }
}

/// What an instruction that is no jump, call or return does to `rsp` and `rbp`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StackEffect {
    /// It adds this to `rsp`: a `push`, a `pop`, or an `add` or `sub` of a constant.
    AdjustSp(i64),
    /// `pop rbp`.
    PopBp,
    /// `leave`.
    Leave,
    /// It sets `rsp` in another way, to this address if that is known.
    SetSp(Option<StackAddress>),
    /// It computes `rbp` from `rsp`, as a prologue does. The result is this address, if that is known.
    SetBpFromSp(Option<StackAddress>),
    /// It changes `rbp` in another way. If it loads the register from the stack, this says from where.
    OverwriteBp(Option<StackAddress>),
}

/// Decodes the start of `code`, with its effect on the stack if it has one.
pub fn decode_with_effect(code: &[u8], address: u64) -> Option<(Instruction, Option<StackEffect>)> {
    let raw = decode_raw(code, address)?;
    Some((describe(&raw), stack_effect(&raw)))
}

pub(crate) fn decode(code: &[u8], address: u64) -> Option<Instruction> {
    decode_raw(code, address).as_ref().map(describe)
}

pub(crate) fn global_addresses(code: &[u8], address: u64) -> Vec<u64> {
    let instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    instructions
        .filter(iced_x86::Instruction::is_ip_rel_memory_operand)
        .map(|raw| raw.ip_rel_memory_address())
        .collect()
}

fn decode_raw(code: &[u8], address: u64) -> Option<iced_x86::Instruction> {
    let raw = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
    (!raw.is_invalid()).then_some(raw)
}

fn describe(raw: &iced_x86::Instruction) -> Instruction {
    let target = match raw.op0_kind() {
        OpKind::NearBranch64 => Target::Direct(raw.near_branch_target()),
        OpKind::Memory if raw.is_ip_rel_memory_operand() => Target::Pointer(raw.ip_rel_memory_address()),
        _ => Target::Computed,
    };
    let flow = match raw.flow_control() {
        FlowControl::Next => ControlFlow::Next,
        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => ControlFlow::Jump(target),
        FlowControl::ConditionalBranch => ControlFlow::Branch(raw.near_branch_target()),
        FlowControl::Call | FlowControl::IndirectCall => ControlFlow::Call(target),
        FlowControl::Return => ControlFlow::Return,
        _ => ControlFlow::Trap,
    };
    let class = match raw.code() {
        Code::Endbr64 => Class::LandingPad,
        Code::Push_r64 => Class::PushRegister,
        Code::Retnq => Class::PlainReturn,
        _ if matches!(raw.mnemonic(), Mnemonic::Test | Mnemonic::Cmp) => Class::FlagsOnly,
        _ if raw.is_jcc_short_or_near() || raw.is_jmp_short_or_near() => Class::RelativeJump,
        _ => Class::Other,
    };
    Instruction { address: raw.ip(), size: raw.len() as u64, flow, class }
}

fn stack_effect(raw: &iced_x86::Instruction) -> Option<StackEffect> {
    let has_immediate = || matches!(raw.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64);
    let immediate = || raw.immediate(1) as i64;
    Some(match (raw.mnemonic(), destination(raw)) {
        (Mnemonic::Cmp | Mnemonic::Test, _) => return None,
        (Mnemonic::Push, _) => StackEffect::AdjustSp(-8),
        (Mnemonic::Pop, Register::RBP) => StackEffect::PopBp,
        (Mnemonic::Pop, _) => StackEffect::AdjustSp(8),
        (Mnemonic::Leave, _) => StackEffect::Leave,
        (Mnemonic::Add, Register::RSP) if has_immediate() => StackEffect::AdjustSp(immediate()),
        (Mnemonic::Sub, Register::RSP) if has_immediate() => StackEffect::AdjustSp(immediate().wrapping_neg()),
        (_, Register::RSP) => StackEffect::SetSp(computed_address(raw)),
        (_, Register::RBP) if copies_rsp(raw) => StackEffect::SetBpFromSp(computed_address(raw)),
        (Mnemonic::Mov, Register::RBP) => StackEffect::OverwriteBp(memory_operand(raw)),
        (_, Register::RBP) => StackEffect::OverwriteBp(None),
        _ => return None,
    })
}

fn destination(raw: &iced_x86::Instruction) -> Register {
    let is_register = raw.op_count() > 0 && raw.op0_kind() == OpKind::Register;
    if is_register { raw.op0_register().full_register() } else { Register::None }
}

fn copies_rsp(raw: &iced_x86::Instruction) -> bool {
    match raw.mnemonic() {
        Mnemonic::Mov => raw.op1_kind() == OpKind::Register && raw.op1_register() == Register::RSP,
        Mnemonic::Lea => raw.memory_base() == Register::RSP,
        _ => false,
    }
}

/// The address that a `mov` or `lea` computes from `rsp` or `rbp`.
fn computed_address(raw: &iced_x86::Instruction) -> Option<StackAddress> {
    match raw.mnemonic() {
        Mnemonic::Mov if raw.op1_kind() == OpKind::Register => StackAddress::new(raw.op1_register(), 0),
        Mnemonic::Lea => memory_operand(raw),
        _ => None,
    }
}

fn memory_operand(raw: &iced_x86::Instruction) -> Option<StackAddress> {
    if raw.memory_index() != Register::None {
        return None;
    }
    StackAddress::new(raw.memory_base(), raw.memory_displacement64() as i64)
}
