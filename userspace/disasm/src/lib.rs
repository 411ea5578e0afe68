//! Decodes machine code of x86-64 and arm64.

pub mod aarch64;
