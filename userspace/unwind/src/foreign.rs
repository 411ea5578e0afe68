//! Lets a runtime that describes its own frames step over them, and name them.

use crate::RawFrame;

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

/// What a runtime makes of a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Onward {
    /// The code is not its own.
    NotMine,
    /// The frame was its own, and this is the caller.
    Caller(Position),
    /// The frame was its own, but the caller cannot be known, so the stack is truncated here.
    Lost,
}

/// A runtime's own way through its frames. It is asked first about every frame.
pub trait Foreign {
    /// Adds the frames at `at` to `frames`, leaf first. `stack` gives the words that were copied at `time`.
    fn step(
        &mut self,
        at: Position,
        stack: &dyn Fn(u64) -> Option<u64>,
        time: u64,
        frames: &mut Vec<RawFrame>,
    ) -> Onward;
}

/// No such runtime.
impl Foreign for () {
    fn step(&mut self, _: Position, _: &dyn Fn(u64) -> Option<u64>, _: u64, _: &mut Vec<RawFrame>) -> Onward {
        Onward::NotMine
    }
}
