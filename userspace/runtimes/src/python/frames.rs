//! The local variables of the functions that are running, as roots.

use memsampler_facts::contents::Root;
use memsampler_heapgraph::sink::HeapSink;
use memsampler_process::{CachedMemory, TargetMemory};

use super::layout::Layout;
use crate::api::words::{is_address, sparse_words};

const MAX_DEPTH: usize = 2000;
const MAX_LOCALS: u32 = 4096;
/// From Python 3.14 on, a frame's references have flags in these bits.
const TAG_BITS: u64 = 3;

/// Where one release keeps the frames of a thread. The offsets in a code object count from its body.
struct FrameLayout {
    /// The offsets of the pointers that lead from a thread's state to its innermost frame.
    innermost: &'static [u64],
    previous: u64,
    code: u64,
    name_in_code: u64,
    /// The offset of the locals, and that of their number in the code. Before 3.11 a frame is an object like any other.
    locals: Option<(u64, u64)>,
}

impl FrameLayout {
    fn of(minor: u8) -> Option<Self> {
        let newer = Self { innermost: &[72], previous: 8, code: 0, name_in_code: 104, locals: Some((72, 56)) };
        Some(match minor {
            ..=10 => Self { innermost: &[24], previous: 24, code: 32, name_in_code: 96, locals: None },
            11 => Self { innermost: &[56, 8], previous: 48, code: 32, locals: Some((72, 60)), ..newer },
            12 => Self { innermost: &[56, 0], ..newer },
            13 => newer,
            14 => Self { locals: Some((80, 56)), ..newer },
            _ => return None,
        })
    }
}

/// Reports the frames of the `threads`, which are the addresses of their states. Returns whether the release is known.
pub(super) fn add_roots(memory: &dyn TargetMemory, layout: &Layout, threads: &[u64], sink: &mut dyn HeapSink) -> bool {
    let Some(frames) = FrameLayout::of(layout.image.minor) else { return false };
    let memory = &CachedMemory::new(memory, 256 << 20);
    for &thread in threads {
        let innermost = frames.innermost.iter().try_fold(thread, |at, &offset| memory.pointer_at(at, offset));
        let stack = std::iter::successors(innermost, |&frame| memory.pointer_at(frame, frames.previous));
        for frame in stack.take_while(|&frame| is_address(frame)).take(MAX_DEPTH) {
            add_frame(memory, layout, &frames, frame, sink);
        }
    }
    true
}

/// Does nothing for a frame without code, which marks a call from C.
fn add_frame(
    memory: &dyn TargetMemory,
    layout: &Layout,
    frames: &FrameLayout,
    frame: u64,
    sink: &mut dyn HeapSink,
) -> Option<()> {
    let code = memory.pointer_at(frame, frames.code)? & !TAG_BITS;
    (layout.type_of(memory, code)? == layout.image.code_type).then_some(())?;
    let function = layout.function_name(memory, layout.field(memory, code, frames.name_in_code)?);
    let name = function.map(|function| format!("locals of {function}")).unwrap_or_default();
    let Some((locals, count_in_code)) = frames.locals else {
        sink.root(Root::Thread, &name, frame);
        return Some(());
    };
    let count = memory.u32_at(code + layout.header + count_in_code).filter(|&count| count <= MAX_LOCALS)?;
    for local in sparse_words(memory, frame + locals, count.into()).into_iter().filter(|&word| is_address(word)) {
        sink.root(Root::Thread, &name, local & !TAG_BITS);
    }
    Some(())
}
