//! The shim in real processes. Its counters show what the probes would see, so no eBPF is needed.
#![cfg(test)]

#[macro_use]
mod target;

mod imports;
mod launch;
mod loading;
mod sampling;
