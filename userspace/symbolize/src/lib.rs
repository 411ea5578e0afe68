//! Names code by address and time, and numbers the frames, stacks and labels of a recording.
//!
//! Addresses get reused, so a process's stacks and its runtime's news must come in order of time.

mod catalog;
mod go;
mod listed;
mod methods;
mod native;
mod precompiled;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use memsampler_facts::runtime::{Code, CodeLines};
use memsampler_facts::{FrameKind, Span};
use memsampler_process::FileId;
use memsampler_recording::schema::{Frame, Module};
use memsampler_unwind::{Format, Image, RawFrame, RawStack};
use rustc_hash::FxHashMap;

pub use catalog::Catalog;
use go::GoTable;
#[cfg(fuzzing)]
pub use go::fuzz as fuzz_go_table;
use listed::Doubts;
use methods::Methods;
pub use native::FileNames;
use native::NativeNames;

/// Another thread can run a method before the thread that compiled it gets to report it.
const EARLY_START: u64 = 100 * memsampler_facts::MILLISECOND;
const UNREPORTED_STUB: &str = "[runtime stub]";

thread_local! {
    /// One copy of each file's symbols serves all recordings.
    static NATIVE: std::cell::RefCell<NativeNames> = Default::default();
}

/// What all processes of a recording share.
#[derive(Default)]
pub struct Symbolizer {
    /// The numbers given out so far.
    pub catalog: Catalog,
    kernel_frames: FxHashMap<u64, u32>,
}

/// The code of one process.
#[derive(Default)]
pub struct ProcessCode {
    /// Each image, and its number as a module once a frame has needed one.
    images: Vec<(Arc<Image>, u32)>,
    methods: Methods,
    doubts: Doubts,
    go_tables: FxHashMap<FileId, Option<GoTable>>,
    /// A native address is several frames where calls were inlined. Outermost first.
    native_frames: FxHashMap<RawFrame, Box<[u32]>>,
    managed_frames: BTreeMap<u64, ManagedFrame>,
}

struct ManagedFrame {
    id: u32,
    raw: RawFrame,
    first_seen: u64,
    last_seen: u64,
    /// It stands for a time in which its address had no certain owner, and that time ends here.
    doubted_until: Option<u64>,
    /// Otherwise it has no name or a likely one, and a name that comes late replaces that.
    is_certain: bool,
}

impl ManagedFrame {
    fn serves(&self, raw: RawFrame, time: u64) -> bool {
        self.raw == raw && self.doubted_until.is_none_or(|until| time < until)
    }
}

impl ProcessCode {
    /// Adds the unwinder's next images.
    pub fn add_images(&mut self, images: Vec<Arc<Image>>) {
        self.images.extend(images.into_iter().map(|image| (image, 0)));
    }

    /// Takes note of whether the runtime has reported every method.
    pub fn set_names_complete(&mut self, complete: bool) {
        self.methods.complete = complete;
    }

    /// Forgets the method that starts at `start`.
    pub fn unload(&mut self, start: u64) {
        if let Some(span) = self.methods.remove(start) {
            self.forget_frames(span, |_| true);
        }
    }

    /// Forgets all methods, because the process has become another program.
    pub fn unload_all(&mut self) {
        (self.methods, self.doubts, self.managed_frames) = Default::default();
    }

    /// How many of the loaded methods the program has emitted since the attach.
    pub fn emitted_methods(&self) -> u32 {
        self.methods.emitted
    }

    /// Whether any of the stack's frames is managed code.
    pub fn is_managed(&self, stack: &RawStack) -> bool {
        stack.frames.iter().any(|&frame| !self.is_native(frame))
    }

    fn is_native(&self, frame: RawFrame) -> bool {
        self.image(frame).is_some_and(|image| image.format != Format::Precompiled)
    }

    /// How many methods did not fit the table.
    pub fn overflowed(&self) -> u64 {
        self.methods.overflowed
    }

    fn forget_frames(&mut self, span: Span, is_stale: impl Fn(&ManagedFrame) -> bool) {
        let stale = self.managed_frames.range(span).filter(|(_, frame)| is_stale(frame));
        for address in stale.map(|(&address, _)| address).collect::<Vec<u64>>() {
            self.managed_frames.remove(&address);
        }
    }

    /// A frame that says where `raw` is, but not what.
    fn locate(&mut self, catalog: &mut Catalog, raw: RawFrame) -> Frame {
        let Some((image, module)) = raw.image.and_then(|number| self.images.get_mut(number as usize)) else {
            return Frame { offset: raw.address, ..Frame::default() };
        };
        if *module == 0 {
            let mapping = &image.mapping;
            let (path, build_id) = (mapping.name.clone(), image.build_id.clone());
            *module = catalog.module(Module {
                path,
                build_id,
                start: mapping.start,
                end: mapping.end,
                offset: mapping.offset,
                address: match image.format {
                    Format::Elf { bias } => Some(mapping.start.wrapping_sub(bias)),
                    Format::Precompiled => None,
                },
            });
        }
        Frame { module: *module, offset: image.file_offset(raw.address), ..Frame::default() }
    }

    fn image(&self, raw: RawFrame) -> Option<Arc<Image>> {
        self.images.get(raw.image? as usize).map(|(image, _)| image.clone())
    }

    fn go_name(&mut self, image: &Image, address: u64) -> Option<String> {
        let Format::Elf { bias } = image.format else { return None };
        let table = self.go_tables.entry(image.mapping.file).or_insert_with(|| GoTable::find(&image.file));
        table.as_ref().filter(|_| image.is_unchanged())?.name(&image.file, address.wrapping_sub(bias))
    }

    fn nameless(&mut self, catalog: &mut Catalog, raw: RawFrame) -> Frame {
        Frame { kind: FrameKind::Managed.into(), ..self.locate(catalog, raw) }
    }

    fn describe_managed(&mut self, catalog: &mut Catalog, raw: RawFrame) -> (Frame, bool) {
        let (place, image) = (self.locate(catalog, raw), self.image(raw));
        let found = self.methods.find(raw.address, image.as_deref());
        let kind = if found.is_some_and(|(method, _)| method.is_stub) { FrameKind::Stub } else { FrameKind::Managed };
        let name = found.map(|(method, _)| method.name.to_string()).unwrap_or_default();
        let source = found.and_then(|(method, _)| method.lines.as_ref()?.at(raw.address));
        let (file, line) = source.map(|(file, line)| (file.to_string(), *line)).unwrap_or_default();
        (Frame { kind: kind.into(), name, file, line, ..place }, found.is_some_and(|(_, is_certain)| is_certain))
    }

    /// A runtime that has reported all its methods still has code that it never reports: the jumps between methods,
    /// which are always leaves, and precompiled stubs that call native code.
    fn is_stub(&self, raw: RawFrame, callee: Option<RawFrame>, has_likely_name: bool) -> bool {
        self.methods.complete && callee.map_or(!has_likely_name, |callee| raw.image.is_some() && self.is_native(callee))
    }

    /// Adds a method, and names the frames that were waiting for it.
    pub fn load(&mut self, catalog: &mut Catalog, code: Code) {
        let loaded = code.time;
        let (span, replaced) = self.methods.insert(code);
        replaced.into_iter().for_each(|old| self.forget_frames(old, |frame| frame.is_certain));
        // What ran there before this method was loaded was something else.
        self.forget_frames(span.clone(), |frame| !frame.is_certain && frame.first_seen + EARLY_START < loaded);
        self.describe_again(catalog, span, |frame| !frame.is_certain);
    }

    /// Gives lines to a method, and to the frames that it has already.
    pub fn add_lines(&mut self, catalog: &mut Catalog, lines: CodeLines) {
        if let Some(span) = self.methods.add_lines(lines) {
            self.describe_again(catalog, span, |frame| frame.is_certain);
        }
    }

    fn describe_again(&mut self, catalog: &mut Catalog, span: Span, is_waiting: impl Fn(&ManagedFrame) -> bool) {
        let waiting = self.managed_frames.range(span).map(|(_, frame)| frame).filter(|frame| is_waiting(frame));
        for (id, raw) in waiting.map(|frame| (frame.id, frame.raw)).collect::<Vec<_>>() {
            let (frame, is_certain) = self.describe_managed(catalog, raw);
            if is_certain {
                catalog.rename(id, frame);
                self.managed_frames.entry(raw.address).and_modify(|known| known.is_certain = true);
            }
        }
    }
}

impl Symbolizer {
    /// The stack that `raw` makes on top of `caller`.
    pub fn user_stack(&mut self, code: &mut ProcessCode, mut caller: u32, raw: &RawStack, time: u64) -> u32 {
        for (depth, &frame) in raw.frames.iter().enumerate().rev() {
            if self.catalog.is_full() {
                return self.catalog.overflow();
            }
            if let Some(ids) = code.native_frames.get(&frame) {
                caller = ids.iter().fold(caller, |stack, &id| self.catalog.call(stack, id));
            } else if let Some(known) =
                code.managed_frames.get_mut(&frame.address).filter(|known| known.serves(frame, time))
            {
                known.last_seen = known.last_seen.max(time);
                caller = self.catalog.call(caller, known.id);
            } else {
                let callee = depth.checked_sub(1).map(|below| raw.frames[below]);
                caller = self
                    .define(code, frame, callee, time)
                    .iter()
                    .fold(caller, |stack, &id| self.catalog.call(stack, id));
            }
        }
        caller
    }

    fn define(&mut self, code: &mut ProcessCode, raw: RawFrame, callee: Option<RawFrame>, time: u64) -> Box<[u32]> {
        let Some(image) = code.image(raw).filter(|image| image.format != Format::Precompiled) else {
            let doubted_until = code.doubts.until(raw.address).filter(|&until| time < until);
            let (mut frame, is_certain) = match doubted_until {
                Some(_) => (code.nameless(&mut self.catalog, raw), false),
                None => code.describe_managed(&mut self.catalog, raw),
            };
            if !is_certain && code.is_stub(raw, callee, !frame.name.is_empty()) {
                frame = Frame { kind: FrameKind::Stub.into(), name: UNREPORTED_STUB.to_owned(), ..frame };
            }
            let id = self.catalog.frame(frame);
            code.managed_frames.insert(
                raw.address,
                ManagedFrame { id, raw, first_seen: time, last_seen: time, doubted_until, is_certain },
            );
            return [id].into();
        };
        let place = code.locate(&mut self.catalog, raw);
        let mut symbols = NATIVE.with_borrow_mut(|native| native.in_image(&image, raw.address));
        if let Some(symbol) = symbols.first_mut().filter(|symbol| symbol.name.is_empty()) {
            symbol.name = code.go_name(&image, raw.address).unwrap_or_default();
        }
        let frames = symbols.into_iter().enumerate().map(|(depth, symbol)| {
            let (name, file, line) = (symbol.name, symbol.file, symbol.line);
            self.catalog.frame(Frame { name, file, line, inlined: depth > 0, ..place.clone() })
        });
        code.native_frames.entry(raw).or_insert(frames.collect()).clone()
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
