//! Decodes machine code of x86-64 and arm64.
//!
//! [`Arch`] decodes either one into a neutral [`Instruction`], which is enough to follow jumps, calls and returns. The
//! module of each processor also says what an instruction does to the stack. What to make of that is up to the caller.

pub mod aarch64;
mod arch;
mod instruction;
pub mod x86_64;

pub use arch::Arch;
pub use instruction::{Class, ControlFlow, Instruction, Target};
