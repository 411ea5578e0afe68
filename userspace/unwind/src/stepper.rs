//! Lets a runtime that describes its own frames step over them, and name them.

use memsampler_facts::StackCopy;

use crate::stack::{RawFrame, RawStack};

/// Where a frame is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    /// The instruction pointer, or the return address.
    pub ip: u64,
    /// The stack pointer.
    pub sp: u64,
    /// The frame pointer register, whatever it holds.
    pub bp: u64,
    /// Whether `ip` is a return address.
    pub after_call: bool,
}

/// The result of one step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StepOutcome {
    /// The code is not its own.
    OtherCode,
    /// The frame was its own, and this is the caller.
    Caller(Position),
    /// The frame is an ordinary native one, but has switched stacks, and this is its caller on the other.
    Switched(Position),
    /// The frame was its own, but the caller cannot be known, so the stack is truncated here.
    Truncated,
}

/// Unwinds the frames of a runtime. It is asked about every frame before the native unwinder is.
pub trait FrameStepper {
    /// Is called before the first step of each stack.
    fn begin(&mut self, _stack: &StackCopy<'_>) {}

    /// Adds the frames at `at` to `frames`, leaf first. `stack` gives the words that were copied at `time`.
    fn step(
        &mut self,
        _at: Position,
        _stack: &dyn Fn(u64) -> Option<u64>,
        _time: u64,
        _frames: &mut Vec<RawFrame>,
    ) -> StepOutcome {
        StepOutcome::OtherCode
    }

    /// Puts the stack's script frames among the `native` ones. `ends` has, for each of those, the stack pointer of its
    /// caller, or 0 if that is not known.
    fn merge(&mut self, _stack: &StackCopy<'_>, _native: &mut RawStack, _ends: &[u64]) {}
}

/// The stepper for a stack without such frames.
impl FrameStepper for () {}
