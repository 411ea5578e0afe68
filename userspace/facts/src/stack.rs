//! A stack, from raw bytes to names.

/// A thread's registers and stack at one moment.
#[derive(Debug, Clone, Copy, Default)]
pub struct StackCopy<'a> {
    /// The instruction pointer.
    pub ip: u64,
    /// The stack pointer.
    pub sp: u64,
    /// The frame pointer register, whatever it holds.
    pub bp: u64,
    /// The link register on arm64, where a call leaves its return address.
    pub link: u64,
    /// Whether `ip` is where a call has just returned to.
    pub after_call: bool,
    /// The words that were copied, each run with its address. Unreadable pages are zero.
    pub runs: [(u64, &'a [u64]); 2],
    /// Possible frame records from the part of the stack between the two runs.
    pub links: &'a [FrameLink],
    /// The address that return probes put in place of a return address.
    pub trampoline: u64,
    /// For each function whose return address a probe replaced, the stack pointer at its entry and the original
    /// address.
    pub hijacks: &'a [[u64; 2]],
}

/// A saved frame pointer and the return address after it. Addresses are offsets from the stack pointer.
#[repr(C)]
#[derive(Debug, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct FrameLink {
    /// Where the record is.
    pub at: u32,
    /// The saved frame pointer.
    pub next: u32,
    /// The return address.
    pub return_address: u64,
}

/// Whose code a frame is. Stored in recordings: never change or reuse a number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
#[repr(i32)]
pub enum FrameKind {
    /// Machine code from an ELF file.
    Native = 0,
    /// Code that a runtime compiled, ahead of time or just in time.
    Managed = 1,
    /// A runtime's internal code, such as a stub.
    Stub = 2,
    /// The kernel.
    Kernel = 3,
    /// No code, but a note such as `[before attach]`.
    Note = 4,
    /// The name of a type or a field.
    Data = 5,
}

/// The name of a piece of code.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Symbol {
    /// The function or method.
    pub name: String,
    /// The source file, or nothing.
    pub file: String,
    /// The line in it, or 0.
    pub line: u32,
}
