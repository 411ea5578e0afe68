//! The header of the table that tells the GC where a method keeps references, as `src/coreclr/inc/gcinfodecoder.h` has it.

use memsampler_process::TargetMemory;

/// The first bit says that the header has its long form, in which the flags follow.
const HAS_FLAGS: u16 = 1;
/// The flag `GC_INFO_REVERSE_PINVOKE_FRAME`.
const ENTERS_RUNTIME: u16 = 0x200 << 1;

/// Whether the method whose table is at `address` is entered from native code. That holds for an `[UnmanagedCallersOnly]`
/// method, and for the stub behind a delegate's function pointer.
pub(crate) fn is_callback(memory: &dyn TargetMemory, address: u64) -> bool {
    memory.u16_at(address).is_some_and(|header| header & HAS_FLAGS != 0 && header & ENTERS_RUNTIME != 0)
}
