//! The state of a walk between two frames.

/// The registers of one frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Registers {
    pub(crate) ip: u64,
    pub(crate) sp: u64,
    pub(crate) bp: u64,
    pub(crate) after_call: bool,
    /// arm64's link register. It is known only in a frame that was interrupted.
    pub(crate) link: u64,
    /// Otherwise `sp` is a lower bound: on arm64 a frame record may lie anywhere in its frame.
    pub(crate) is_sp_exact: bool,
}

impl Registers {
    /// The frame that a call returns to at `ip`.
    pub(crate) fn caller(ip: u64, sp: u64, bp: u64) -> Self {
        Self { ip, sp, bp, after_call: true, link: 0, is_sp_exact: true }
    }

    /// An address inside the instruction that is running.
    pub(crate) fn address(self) -> u64 {
        self.ip.wrapping_sub(self.after_call.into())
    }
}

/// What lies above a frame.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Caller(Registers),
    Root,
    Broken,
}
