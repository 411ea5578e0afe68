//! Instructions on which a probe is cheap.
//!
//! The kernel emulates a few instructions, and single-steps the rest at several times the cost. So a probe moves from a
//! function's entry to the first emulated instruction, where the disassembly proves that this changes nothing.
//!
//! `emulated_site` gives the offset of an emulated instruction that every call reaches once, with its arguments, stack and
//! return address as at the entry.

#[cfg(any(test, target_arch = "aarch64"))]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(crate) use aarch64::emulated_site;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64::emulated_site;
