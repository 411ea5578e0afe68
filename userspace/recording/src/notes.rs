//! Frames that are notes and not code, most of them at the root. Scripts match on them.

/// The mapping or page is older than the recording.
pub const BEFORE_ATTACH: &str = "[before attach]";
/// The kernel mapped it, as it does at exec and when a stack grows, or its event was lost.
pub const UNSEEN: &str = "[unseen]";
/// None of the faults that brought these pages in was sampled.
pub const UNSAMPLED: &str = "[unsampled]";
/// The stack does not reach its thread's first frame.
pub const TRUNCATED: &str = "[truncated]";
/// The call fitted into the ring, but its stack did not.
pub const STACK_LOST: &str = "[stack lost]";
/// The call was too small to get a stack.
pub const BELOW_MIN_SIZE: &str = "[below --min-size]";
/// The thread works for memsampler or another tool, and not for the program.
pub const DIAGNOSTICS: &str = "[diagnostics]";
/// Native code called the next frame, but the runtime left its frames out, and no probe saw them.
pub const NATIVE_CODE: &str = "[native code]";
