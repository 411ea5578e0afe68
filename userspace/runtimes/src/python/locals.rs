//! The local variables of the functions that are running, as roots.

use memsampler_facts::contents::Root;
use memsampler_heapgraph::sink::HeapSink;
use memsampler_process::{CachedMemory, TargetMemory};

use super::frame_layout::FrameLayout;
use super::layout::Layout;
use crate::api::words::{is_address, sparse_words};

const MAX_DEPTH: usize = 2000;
const MAX_LOCALS: u32 = 4096;
/// From Python 3.14 on, a frame's references have flags in these bits.
const TAG_BITS: u64 = 3;

/// Reports the frames of the `threads`, which are the addresses of their states. Returns whether the release is known.
pub(super) fn add_roots(memory: &dyn TargetMemory, layout: &Layout, threads: &[u64], sink: &mut dyn HeapSink) -> bool {
    let Some(frames) = FrameLayout::of(layout.image.minor, layout.is_free_threaded()) else { return false };
    let memory = &CachedMemory::new(memory, 256 << 20);
    for &thread in threads {
        let innermost = frames.path_to_innermost().try_fold(thread, |at, offset| memory.pointer_at(at, offset));
        let stack = std::iter::successors(innermost, |&frame| memory.pointer_at(frame, frames.frame.previous.into()));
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
    let code = memory.pointer_at(frame, frames.frame.code.into())? & !TAG_BITS;
    (layout.type_of(memory, code)? == layout.image.code_type).then_some(())?;
    let function = layout.function_name(memory, layout.field(memory, code, frames.code.name.into())?);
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
