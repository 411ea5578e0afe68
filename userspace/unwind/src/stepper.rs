//! Lets a runtime that describes its own frames step over them, and name them.

use crate::stack::RawFrame;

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
    /// The frame was its own, but the caller cannot be known, so the stack is truncated here.
    Truncated,
}

/// Unwinds the frames of a runtime. It is asked about every frame before the native unwinder is.
pub trait FrameStepper {
    /// Adds the frames at `at` to `frames`, leaf first. `stack` gives the words that were copied at `time`.
    fn step(
        &mut self,
        at: Position,
        stack: &dyn Fn(u64) -> Option<u64>,
        time: u64,
        frames: &mut Vec<RawFrame>,
    ) -> StepOutcome;
}

/// The stepper for a stack without such frames.
impl FrameStepper for () {
    fn step(&mut self, _: Position, _: &dyn Fn(u64) -> Option<u64>, _: u64, _: &mut Vec<RawFrame>) -> StepOutcome {
        StepOutcome::OtherCode
    }
}
