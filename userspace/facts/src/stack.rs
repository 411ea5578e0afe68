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
    /// The frames of a script that were running.
    pub script: ScriptFrames<'a>,
    /// The stack that the thread had switched away from.
    pub second: SecondStack<'a>,
}

/// What the kernel side noted of a script's frames.
#[derive(Debug, Clone, Copy, Default)]
pub struct ScriptFrames<'a> {
    /// Leaf first.
    pub frames: &'a [ScriptFrame],
    /// Whether there was no room for the outer ones.
    pub is_cut_short: bool,
    /// See [`crate::frame_recipe::ThreadList::frame_holder`].
    pub frame_holder: u64,
}

/// One running function of a script.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
pub struct ScriptFrame {
    /// The address of its code, plus one if native code called it.
    pub marked_code: u64,
    /// A digest of the code's [`crate::frame_recipe::CodeIdentity`].
    pub identity: u64,
    /// The low half of the frame's address.
    pub place: u32,
    /// See [`crate::frame_recipe::FrameList::position`].
    pub position: u32,
}

impl ScriptFrame {
    /// The address of its code.
    pub fn code(&self) -> u64 {
        self.marked_code & !1
    }

    /// Whether native code called it.
    pub fn is_entry(&self) -> bool {
        self.marked_code & 1 == 1
    }

    /// Its address, if it lies on the stack with this stack pointer.
    pub fn address_on_stack(&self, sp: u64) -> u64 {
        sp.wrapping_add(self.place.wrapping_sub(sp as u32).into())
    }
}

/// Either a light task's stack or the thread's own, whichever the thread was not on.
#[derive(Debug, Clone, Copy, Default)]
pub struct SecondStack<'a> {
    /// The address of the words that were copied, and the words.
    pub run: (u64, &'a [u64]),
    /// The bounds of the task's stack.
    pub task_bounds: (u64, u64),
    /// Where the task's stack was left.
    pub task_sp: u64,
    /// Where the thread's own stack was left.
    pub system_sp: u64,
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
