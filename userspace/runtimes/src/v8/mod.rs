//! V8, in Node.js. Its frames and its heap are read from outside. A perf map or a jitdump names the rest of its code.

mod advice;
mod binary;
mod frames;
pub(crate) mod heap;
mod labels;
mod layout;
mod objects;
mod own_frames;
mod words;

use memsampler_process::{Mapping, Process, TargetMemory};

use crate::api::cursor::Cursor;
use crate::api::descriptor::Runtime;
use crate::api::detection::{Detection, Identity, MAX_VERSION, parse_version};
use crate::api::elf::Elf;
use crate::api::frames::Frames;
use crate::api::heap::Heap;
use crate::api::names::Names;

const TITLE: &str = "Node.js";
/// The first field of this variable is a `std::string` with Node's version, which Node fills in while it starts.
const METADATA: &str = "_ZN4node11per_process8metadataE";
/// The releases whose frames are read from outside.
const KNOWN_RELEASES: std::ops::RangeInclusive<u32> = 18..=24;
const HOW_TO_ENABLE: &str = "JavaScript functions have no names in this release of Node; restart it with \
                             --perf-basic-prof --interpreted-frames-native-stack, which NODE_OPTIONS takes too";

pub(crate) static RUNTIME: Runtime = Runtime {
    detection: Detection {
        label: Some("node"),
        label_files: &["node", "nodejs", "libnode.so"],
        identify,
        library_prefixes: &["libnode"],
        ..Detection::NONE
    },
    frames: Frames { reader: Some(frames::JavaScriptFrames::open), ..Frames::NONE },
    names: Names { parse_label: labels::parse, keeps_perf_map_open: true, how_to_enable, ..Names::NONE },
    heap: Heap { inspector: Some(|| Box::new(heap::V8Heap::new(TITLE))), ..Heap::NONE },
    ..Runtime::new(&[TITLE], own_frames::OWN_FRAMES, advice::ADVICE)
};

fn how_to_enable(version: Option<&str>) -> Option<&'static str> {
    let major = version?.split('.').next()?.parse().ok()?;
    (!KNOWN_RELEASES.contains(&major)).then_some(HOW_TO_ENABLE)
}

fn identify(binary: &Elf, _: &Mapping) -> Option<Identity> {
    let metadata = binary.address_of(METADATA)?;
    let read_version = Box::new(move |process: &Process| read_version(process, metadata));
    Some(Identity { title: TITLE, version: None, read_version: Some(read_version) })
}

fn read_version(process: &Process, metadata: u64) -> Option<String> {
    let memory = process.memory().ok()?;
    let mut string = [0; 16];
    memory.read_exact(metadata, &mut string)?;
    let mut cursor = Cursor::new(&string);
    let address = cursor.u64()?;
    let mut buffer = [0; MAX_VERSION];
    let text = buffer.get_mut(..cursor.u64()? as usize)?;
    memory.read_exact(address, text)?;
    parse_version(text)
}
