//! Finds a frame's return address in code that has no unwind table, by reading ahead to where it returns.
//!
//! Frame pointers alone are not enough. .NET gives a small optimized method no frame, and its caller would then vanish
//! from the chain. So would the caller of any method that is sampled in its prologue.

#[cfg(any(test, target_arch = "aarch64"))]
mod aarch64;
mod search;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(crate) use aarch64::{Rule, find_rule};
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64::{Rule, find_rule};
