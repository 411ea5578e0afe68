//! Names code by address and time, and numbers the frames, stacks and labels of a recording.
//!
//! Addresses get reused, so a process's stacks and its runtime's code events must come in order of time.

mod build_id;
mod catalog;
mod code_reader;
pub mod fetch;
mod file_key;
mod function_table;
mod jit;
mod native;
pub mod pdb;
#[cfg(test)]
mod tests;
pub mod variables;

use memsampler_facts::FrameKind;
use memsampler_recording::schema::Frame;
use memsampler_unwind::{Format, RawFrame, RawStack};
use rustc_hash::FxHashMap;

pub use catalog::Catalog;
pub use code_reader::{CodeReader, FoundCode, OpenCodeReader};
pub use function_table::{FindFunctionTable, FunctionTable};
pub use jit::process_code::ProcessCode;
use jit::process_code::{ManagedFrame, Naming};
pub use native::FileSymbolizer;
use native::NativeSymbolizer;

const UNREPORTED_STUB: &str = "[runtime stub]";

thread_local! {
    /// One copy of each file's symbols serves all recordings.
    static NATIVE: std::cell::RefCell<NativeSymbolizer> = Default::default();
}

/// What all processes of a recording share.
#[derive(Default)]
pub struct Symbolizer {
    /// The numbers given out so far.
    pub catalog: Catalog,
    kernel_frames: FxHashMap<u64, u32>,
}

impl Symbolizer {
    /// The stack that `raw` makes on top of `caller`.
    pub fn user_stack(&mut self, code: &mut ProcessCode, mut caller: u32, raw: &RawStack, time: u64) -> u32 {
        for (depth, &frame) in raw.frames.iter().enumerate().rev() {
            let stack = if let Some(ids) = code.native_frames.get(&frame) {
                self.catalog.try_calls(caller, ids)
            } else if let Some(known) =
                code.managed_frames.get_mut(&frame.address).filter(|known| known.is_valid_for(frame, time))
            {
                known.last_seen = known.last_seen.max(time);
                self.catalog.try_calls(caller, &[known.id])
            } else if self.catalog.is_full() {
                None
            } else {
                let callee = depth.checked_sub(1).map(|below| raw.frames[below]);
                let ids = self.define(code, frame, callee, time);
                self.catalog.try_calls(caller, &ids)
            };
            let Some(stack) = stack else { return self.catalog.overflow() };
            caller = stack;
        }
        caller
    }

    fn define(&mut self, code: &mut ProcessCode, raw: RawFrame, callee: Option<RawFrame>, time: u64) -> Box<[u32]> {
        let Some(image) = code.image(raw).filter(|image| image.format != Format::Precompiled) else {
            return [self.define_managed(code, raw, callee, time)].into();
        };
        let place = code.locate(&mut self.catalog, raw);
        let mut symbols = NATIVE.with_borrow_mut(|native| native.in_image(&image, raw.address));
        if let Some(symbol) = symbols.first_mut().filter(|symbol| symbol.name.is_empty())
            && let Some(listed) = code.symbol_from_table(&image, raw.address)
        {
            *symbol = listed;
        }
        let frames = symbols.into_iter().enumerate().map(|(depth, symbol)| {
            let name = symbol.name;
            let file = symbol.file;
            let line = symbol.line;
            self.catalog.frame(Frame { name, file, line, inlined: depth > 0, ..place.clone() })
        });
        code.native_frames.entry(raw).or_insert(frames.collect()).clone()
    }

    fn define_managed(&mut self, code: &mut ProcessCode, raw: RawFrame, callee: Option<RawFrame>, time: u64) -> u32 {
        let ambiguous_until = code.reused.until(raw.address).filter(|&until| time < until);
        let (mut frame, naming) = match ambiguous_until {
            Some(_) => (code.nameless(&mut self.catalog, raw), Naming::Unsure),
            None => code.describe_managed(&mut self.catalog, raw),
        };
        if let Some(id) = code.renew(raw, &frame.name, time) {
            return id;
        }
        if naming == Naming::Unsure && code.is_stub(raw, callee, !frame.name.is_empty()) {
            frame = Frame { kind: FrameKind::Stub.into(), name: UNREPORTED_STUB.to_owned(), ..frame };
        }
        let passing = (naming == Naming::Passing).then(|| (time, frame.name.as_str().into()));
        let id = self.catalog.frame(frame);
        let is_certain = naming == Naming::Certain;
        let known = ManagedFrame {
            id,
            raw,
            first_seen: time,
            last_seen: time,
            ambiguous_until,
            is_certain,
            passing,
            is_callback: None,
        };
        code.managed_frames.insert(raw.address, known);
        id
    }

    /// The stack that kernel frames, leaf first, make on top of `caller`.
    pub fn kernel_stack(&mut self, caller: u32, addresses: &[u64]) -> u32 {
        addresses.iter().rev().fold(caller, |stack, &address| {
            // The address stays out of the recording: it would give away where the kernel is loaded.
            let name =
                || self.catalog.named_frame(FrameKind::Kernel, &NATIVE.with_borrow(|native| native.in_kernel(address)));
            let id = *self.kernel_frames.entry(address).or_insert_with(name);
            self.catalog.call(stack, id)
        })
    }
}
