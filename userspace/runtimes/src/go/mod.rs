//! Go. Its code is native, and its names come from a table in the program. Its heap is read from outside.

mod advice;
mod bookkeeping;
mod frames;
mod function_table;
mod goroutines;
mod heap;
mod inspector;
mod module;
mod own_frames;
mod pacer;
mod pointers;
mod profile;
mod progress;
mod span;
#[cfg(any(test, fuzzing))]
pub(crate) mod synthetic;
mod types;
mod version;
mod walk;

use memsampler_process::Mapping;

use crate::api::descriptor::Runtime;
use crate::api::detection::{Detection, Identity};
use crate::api::elf::Elf;
use crate::api::frames::Frames;
use crate::api::heap::Heap;
use crate::api::names::Names;
#[cfg(fuzzing)]
pub use function_table::fuzz;
use inspector::GoInspector;
use version::{TITLE, Version};

pub(crate) static RUNTIME: Runtime = Runtime {
    detection: Detection { identify, ..Detection::NONE },
    frames: Frames { reader: Some(frames::GoFrames::open), ..Frames::NONE },
    names: Names { function_table: function_table::find, ..Names::NONE },
    heap: Heap { inspector: Some(|| Box::new(GoInspector::default())), ..Heap::NONE },
    ..Runtime::new(&[TITLE], own_frames::OWN_FRAMES, advice::ADVICE)
};

fn identify(binary: &Elf, _: &Mapping) -> Option<Identity> {
    Some(Identity::new(TITLE, Version::of(binary)?.0))
}
