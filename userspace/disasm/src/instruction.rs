//! An instruction, in terms that both processors share.

/// One decoded instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Instruction {
    /// The address of its first byte.
    pub address: u64,
    /// Its length in bytes.
    pub size: u64,
    /// Where it sends the processor.
    pub flow: ControlFlow,
    /// What kind of instruction it is.
    pub class: Class,
}

/// Where an instruction sends the processor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ControlFlow {
    /// To the next instruction.
    Next,
    /// To the target, always.
    Jump(Target),
    /// To this address or to the next instruction, depending on a condition.
    Branch(u64),
    /// To a function, which returns to the next instruction.
    Call(Target),
    /// To the caller.
    Return,
    /// To a handler of some kind: it is a breakpoint, an interrupt, an undefined instruction or part of a transaction.
    Trap,
}

/// The target of a jump or a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    /// This address.
    Direct(u64),
    /// The address in the word at this address, such as an entry of the global offset table.
    Pointer(u64),
    /// An address that is known only at run time.
    Computed,
}

/// The kinds of instruction that matter to the placement of a probe.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// `endbr64` or `bti`, which marks the target of an indirect jump and does nothing else.
    LandingPad,
    /// A comparison, a test, or arm64's `nop`. It changes nothing but the flags.
    FlagsOnly,
    /// x86-64's `push` of a 64-bit register.
    PushRegister,
    /// arm64's `adr` or `adrp`.
    PcRelativeAddress,
    /// A jump by a fixed distance, with or without a condition. x86-64's `loop` and `jrcxz` do not count.
    RelativeJump,
    /// A `ret` that neither pops arguments nor authenticates its address.
    PlainReturn,
    /// Any other instruction.
    Other,
}
