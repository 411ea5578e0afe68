//! Branches in 64-bit Arm code.
