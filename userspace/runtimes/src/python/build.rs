//! What the interpreter's file tells of its frames, so that they can be followed from its first instruction on.

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use memsampler_facts::AddrRange;
use memsampler_facts::frame_recipe::{CodeIdentity, FrameRecipe, ThreadList};

use super::frame_layout::{FrameLayout, KNOWN_RELEASES};
use super::layout::{FREE_THREADED_HEADER_BYTES, HEADER_BYTES};
use crate::api::elf::Elf;
use crate::api::words::word_in;

/// From 3.13 on, `_PyRuntime` begins with a table of offsets for debuggers. These are the places of some in that table.
const TABLE_BYTES: u64 = 80;
const IS_FREE_THREADED: u64 = 16;
const INTERPRETERS: u64 = 40;
const NEXT_INTERPRETER: u64 = 64;
const FIRST_THREAD: u64 = 72;
/// Where a string has its hash, in its body.
const HASH: u16 = 8;
/// The last block of a function's cold part is taken to be no longer than this.
const LAST_COLD_BLOCK: u64 = 64;

pub(super) struct Build {
    /// The number after `3.`.
    pub minor: u8,
    pub is_free_threaded: bool,
    pub layout: FrameLayout,
    threads: ThreadList,
    /// The interpreter's loop, in the release that keeps nothing on the native stack by which to know it.
    pub interpreter_loop: Vec<AddrRange>,
}

impl Build {
    /// `None` unless `file` holds a known release of CPython.
    pub fn of(file: &Elf) -> Option<Self> {
        // A program that embeds the library may export its own copies of some variables, but not the functions.
        file.address_of("Py_Initialize")?;
        let minor = minor_version(file).filter(|minor| KNOWN_RELEASES.contains(minor))?;
        let table = if minor >= 13 { file.constant("_PyRuntime", TABLE_BYTES)? } else { Vec::new() };
        let in_table = |place| u16::try_from(word_in(&table, place)).ok();
        let (interpreters, next_interpreter, first_thread, thread_id) = match minor {
            ..=10 => (32, 0, 8, 176),
            11 => (40, 0, 16, 152),
            12 => (40, 0, 72, 136),
            _ => (in_table(INTERPRETERS)?, in_table(NEXT_INTERPRETER)?, in_table(FIRST_THREAD)?, 152),
        };
        let is_free_threaded = word_in(&table, IS_FREE_THREADED) == 1;
        let layout = FrameLayout::of(minor, is_free_threaded)?;
        let threads = ThreadList {
            interpreters: file.address_of("_PyRuntime")?.checked_add(interpreters.into())?,
            next_interpreter,
            first_thread,
            next_thread: 8,
            thread_id,
            frame_holder: layout.holder.map(|(pointer, _)| pointer),
            innermost: layout.innermost,
        };
        let interpreter_loop = if minor == 9 { function_parts(file, "_PyEval_EvalFrameDefault")? } else { Vec::new() };
        Some(Self { minor, is_free_threaded, layout, threads, interpreter_loop })
    }

    /// The bytes of an object's header, which ends with its type.
    pub fn header(&self) -> u64 {
        if self.is_free_threaded { FREE_THREADED_HEADER_BYTES } else { HEADER_BYTES }
    }

    /// A later name may get the address of an earlier one, but not its hash.
    pub fn identity(&self) -> CodeIdentity {
        let code = self.layout.code;
        let header = self.header() as u16;
        let fields = [code.first_line, code.file, code.line_table].map(|offset| header + offset);
        CodeIdentity { fields, pointer: header + code.name, behind_pointer: header + HASH }
    }

    pub fn recipe(&self) -> FrameRecipe {
        FrameRecipe::InList(self.threads, self.layout.frame, self.identity())
    }
}

/// The releases that do not export their version are known by a function that each has added.
fn minor_version(file: &Elf) -> Option<u8> {
    let by_function =
        || [(10, "PyGC_Enable"), (9, "PyFrame_GetCode")].into_iter().find(|(_, name)| file.address_of(name).is_some());
    file.constant("Py_Version", 4).map(|bytes| bytes[2]).or_else(|| Some(by_function()?.0))
}

/// A function, and the part of it that the compiler has moved away as rarely run. A stripped file has no name for that.
fn function_parts(file: &Elf, name: &str) -> Option<Vec<AddrRange>> {
    let main = file.extent_of(name)?;
    let code = file.bytes_of(&main).filter(|_| cfg!(target_arch = "x86_64")).unwrap_or_default();
    let instructions = Decoder::with_ip(64, &code, main.start, DecoderOptions::NONE).into_iter();
    let branches = instructions.filter(|instruction| instruction.flow_control() == FlowControl::ConditionalBranch);
    let outside: Vec<u64> =
        branches.map(|branch| branch.near_branch_target()).filter(|to| !main.contains(to)).collect();
    let bounds = outside.iter().min().zip(outside.iter().max());
    let cold = bounds.map(|(&first, &last)| first..last.saturating_add(LAST_COLD_BLOCK));
    Some([main].into_iter().chain(cold).collect())
}
