//! Go. Its code is native, and its names come from a table in the program.

mod advice;
mod function_table;
mod own_frames;

use memsampler_process::Mapping;

use crate::api::cursor::Cursor;
use crate::api::descriptor::Runtime;
use crate::api::detection::{Detection, Identity, parse_version};
use crate::api::elf::Elf;
use crate::api::names::Names;
#[cfg(fuzzing)]
pub use function_table::fuzz;

const TITLE: &str = "Go";

pub(crate) static RUNTIME: Runtime = Runtime {
    detection: Detection { identify, ..Detection::NONE },
    names: Names { function_table: function_table::find, ..Names::NONE },
    ..Runtime::new(&[TITLE], own_frames::OWN_FRAMES, advice::ADVICE)
};

fn identify(binary: &Elf, _: &Mapping) -> Option<Identity> {
    Some(Identity::new(TITLE, version(&binary.section(".go.buildinfo", 128)?)))
}

/// Since Go 1.18 the version follows a header of 32 bytes, after its length.
fn version(info: &[u8]) -> Option<String> {
    let mut cursor = Cursor::new(info);
    let length = cursor.skip(32)?.varint()?;
    parse_version(cursor.bytes(length as usize)?.strip_prefix(b"go")?.split(|&byte| byte == b' ').next()?)
}
