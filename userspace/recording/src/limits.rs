//! Limits on the stacks in a file. They are needed because a report walks a whole stack, and writes out each of its
//! names, for every row.

use crate::schema::Frame;
use crate::tables::Tables;

/// Eight times the deepest stack that is walked, which leaves room for inlined calls.
pub const MAX_DEPTH: usize = u16::MAX as usize;
/// The most processes that a recording holds beside its main one.
pub const MAX_MEMBERS: usize = 8192;
/// The limit on the bytes of all names and paths along one stack.
const MAX_TEXT: u32 = 64 << 20;

/// Fails with the reason if a stack exceeds the bounds. It must not be used after [`Tables::replace_frames`].
pub fn check(tables: &Tables) -> Result<(), &'static str> {
    let text =
        |frame: &Frame| frame.name.len() + frame.file.len() + tables.module_of(frame).map_or(0, |m| m.path.len());
    let mut sizes = vec![(0u16, 0u32)];
    for (caller, frame) in (1..).map_while(|stack| tables.stack_node(stack)) {
        let (depth, above) = sizes.get(caller as usize).copied().unwrap_or_default();
        let bytes = u32::try_from(above as usize + tables.frame(frame).map_or(0, text)).ok();
        sizes.push((
            depth.checked_add(1).ok_or("a stack has more than 65,535 frames")?,
            bytes.filter(|&bytes| bytes <= MAX_TEXT).ok_or("the names in one stack take more than 64 MiB")?,
        ));
    }
    Ok(())
}
