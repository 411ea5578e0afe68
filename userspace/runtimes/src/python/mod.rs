//! CPython. Its frames and its heap are read from outside. Later releases are named by the perf map of their trampolines.

mod advice;
mod arenas;
mod buffer;
mod build;
mod code;
mod dict;
mod frame_layout;
mod frames;
mod image;
mod inspector;
mod interpreter;
mod layout;
mod lines;
mod locals;
mod object;
mod own_frames;
mod pool;
mod roots;
#[cfg(any(test, fuzzing))]
pub(crate) mod synthetic;
mod types;
mod walk;

use memsampler_process::Mapping;

use crate::api::descriptor::Runtime;
use crate::api::detection::{Detection, Identity, parse_version};
use crate::api::elf::Elf;
use crate::api::frames::Frames;
use crate::api::heap::Heap;
use crate::api::names::{Label, Name, Names};
use frame_layout::KNOWN_RELEASES;
use image::{LIBRARY_PREFIX, TITLE};
use inspector::PythonInspector;

const LABEL_PREFIX: &str = "py::";

pub(crate) static RUNTIME: Runtime = Runtime {
    detection: Detection {
        label: Some("python"),
        label_files: &["python", "libpython"],
        identify,
        library_prefixes: &[LIBRARY_PREFIX],
        ..Detection::NONE
    },
    frames: Frames { reader: Some(frames::PythonFrames::open), ..Frames::NONE },
    names: Names {
        parse_label,
        // Python never gives a trampoline to a second function.
        is_permanent: |label| label.starts_with(LABEL_PREFIX),
        keeps_perf_map_open: true,
        inherits_perf_maps: true,
        how_to_enable,
        ..Names::NONE
    },
    heap: Heap { inspector: Some(|| Box::new(PythonInspector::default())), ..Heap::NONE },
    ..Runtime::new(&[TITLE], own_frames::OWN_FRAMES, advice::ADVICE)
};

fn identify(binary: &Elf, mapping: &Mapping) -> Option<Identity> {
    binary.address_of("Py_Initialize")?;
    let exact = binary.constant("Py_Version", 4).map(|bytes| format!("{}.{}.{}", bytes[3], bytes[2], bytes[1]));
    // Before 3.11 only the file's name has the version.
    let by_name = || parse_version(mapping.file_name().split_once("python")?.1.split(".so").next()?.as_bytes());
    Some(Identity::new(TITLE, exact.or_else(by_name)))
}

/// Parses `py::Cart.checkout:/app/cart.py`.
fn parse_label(label: &str) -> Option<Label<'_>> {
    let rest = label.strip_prefix(LABEL_PREFIX)?;
    let (name, file) = rest.split_once(':').unwrap_or((rest, ""));
    Some(Label { name: Name::function(name.replace(".<locals>", "")), source: Some((file, 0)) })
}

fn how_to_enable(version: Option<&str>) -> Option<&'static str> {
    let minor = version?.strip_prefix("3.")?.split('.').next()?.parse::<u8>().ok()?;
    if minor < *KNOWN_RELEASES.start() {
        return Some("Python functions have no names; that takes Python 3.9 or later");
    }
    (!KNOWN_RELEASES.contains(&minor)).then_some(
        "Python functions have no names in this release; have it run `import sys; \
         sys.activate_stack_trampoline('perf')`, which sys.remote_exec(PID, FILE) does from outside",
    )
}
