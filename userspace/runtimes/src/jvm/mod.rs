//! HotSpot JVMs: their version and settings, and the names that their tables do not give.
//!
//! Java frames are walked and named where stacks are unwound, by [`hotspot`], and the JVM is asked nothing.
//! Only if its tables of methods are of an unknown kind is it asked for a perf map.

mod advice;
mod attach;
pub(crate) mod hotspot;
mod own_frames;
mod perf_map;
mod poller;

use crate::api::descriptor::Runtime;
use crate::api::detection::Detection;
use crate::api::frames::Frames;
use crate::api::heap::Heap;
use crate::api::names::Names;
use hotspot::{JavaFrames, JavaHeap, LIBRARY};

pub(crate) static RUNTIME: Runtime = Runtime {
    detection: Detection {
        label: Some("java"),
        label_files: &[LIBRARY],
        libraries: &[LIBRARY],
        application,
        ..Detection::NONE
    },
    frames: Frames { reader: Some(JavaFrames::open), ..Frames::NONE },
    names: Names { poller: Some(|target| Box::new(poller::Jvm::new(target))), ..Names::NONE },
    heap: Heap { inspector: Some(|| Box::new(JavaHeap::default())), ..Heap::NONE },
    ..Runtime::new(&["OpenJDK", "Java"], own_frames::OWN_FRAMES, advice::ADVICE)
};

fn application<'a>(comm: &str, arguments: &'a [String]) -> Option<&'a str> {
    let jar = arguments.iter().skip_while(|argument| *argument != "-jar").nth(1)?;
    jar.strip_suffix(".jar").filter(|_| comm == "java")
}
