//! What is known of one process's code, and the frames that still wait for a name.

use std::collections::BTreeMap;
use std::sync::Arc;

use memsampler_facts::runtime::{Code, CodeLines};
use memsampler_facts::{AddrRange, FrameKind, Symbol};
use memsampler_process::Mapping;
use memsampler_recording::schema::{Frame, Module};
use memsampler_unwind::{Format, Image, RawFrame, RawStack};
use rustc_hash::FxHashMap;

use crate::catalog::Catalog;
use crate::code_reader::{FoundCode, LazyReader, OpenCodeReader};
use crate::function_table::{FindFunctionTable, FunctionTable};
use crate::jit::methods::Methods;
use crate::jit::reused::ReusedRanges;

/// Another thread can run a method before the thread that compiled it gets to report it.
pub(crate) const EARLY_START: u64 = 100 * memsampler_facts::MILLISECOND;

/// How long a name is trusted that was read from outside, for code that can be freed without notice.
const PASSING_NAME_LIFETIME: u64 = 250 * memsampler_facts::MILLISECOND;

/// How good a frame's name is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Naming {
    Certain,
    /// It is right for now, but other code may take the address without notice.
    Passing,
    /// The frame has no name, or a likely one.
    Unsure,
}

/// The code of one process.
pub struct ProcessCode {
    /// Each image, and its number as a module once a frame has needed one.
    pub(crate) images: Vec<(Arc<Image>, u32)>,
    pub(crate) methods: Methods,
    pub(crate) reused: ReusedRanges,
    find_function_table: FindFunctionTable,
    pub(crate) reader: LazyReader,
    function_tables: FxHashMap<usize, Option<Box<dyn FunctionTable>>>,
    /// A native address is several frames where calls were inlined. Outermost first.
    pub(crate) native_frames: FxHashMap<RawFrame, Box<[u32]>>,
    pub(crate) managed_frames: BTreeMap<u64, ManagedFrame>,
}

pub(crate) struct ManagedFrame {
    pub(crate) id: u32,
    pub(crate) raw: RawFrame,
    pub(crate) first_seen: u64,
    pub(crate) last_seen: u64,
    /// If set, the frame was seen while it was not known which code had its address, and is valid only until this time.
    pub(crate) ambiguous_until: Option<u64>,
    /// Whether the name is certain. If not, the frame has no name or a likely one, and a name that comes late replaces
    /// that.
    pub(crate) is_certain: bool,
    /// If the name is [`Naming::Passing`], when it was last read, and the name.
    pub(crate) passing: Option<(u64, Box<str>)>,
    /// Whether only native code calls its method, once that has been asked.
    pub(crate) is_callback: Option<bool>,
}

impl ManagedFrame {
    pub(crate) fn is_valid_for(&self, raw: RawFrame, time: u64) -> bool {
        let is_fresh = |(read_at, _): &(u64, _)| time.saturating_sub(*read_at) < PASSING_NAME_LIFETIME;
        self.raw == raw
            && self.ambiguous_until.is_none_or(|until| time < until)
            && (self.is_certain || self.passing.as_ref().is_none_or(is_fresh))
    }
}

#[cfg(test)]
impl Default for ProcessCode {
    fn default() -> Self {
        Self::new(|_| None, |_, _| None)
    }
}

impl ProcessCode {
    /// Knows no code yet. Native code without symbols is named from the tables that `find_function_table` finds.
    /// Compiled code that the runtime has not reported is named by the reader that `open_reader` makes.
    pub fn new(find_function_table: FindFunctionTable, open_reader: OpenCodeReader) -> Self {
        Self {
            images: Vec::new(),
            methods: Methods::default(),
            reused: ReusedRanges::default(),
            find_function_table,
            reader: LazyReader::new(open_reader),
            function_tables: FxHashMap::default(),
            native_frames: FxHashMap::default(),
            managed_frames: BTreeMap::new(),
        }
    }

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
        if let Some(range) = self.methods.remove(start) {
            self.forget_frames(range, |_| true);
        }
    }

    /// Forgets all methods, because the process has become another program.
    pub fn unload_all(&mut self) {
        self.methods.clear();
        self.reused = ReusedRanges::default();
        self.managed_frames.clear();
    }

    /// How many of the loaded methods the program has emitted since the attach.
    pub fn emitted_methods(&self) -> u32 {
        self.methods.emitted
    }

    /// Whether any of the stack's frames is managed code.
    pub fn is_managed(&self, stack: &RawStack) -> bool {
        stack.frames.iter().any(|&frame| !self.is_native(frame))
    }

    /// Whether the frame is known to be in a method that only native code calls. It must have been in a stack before.
    pub fn is_callback(&mut self, raw: RawFrame) -> bool {
        let Some(frame) = self.managed_frames.get_mut(&raw.address) else { return false };
        let ask = || self.reader.get(&self.images).is_some_and(|reader| reader.is_callback(raw.address));
        *frame.is_callback.get_or_insert_with(ask)
    }

    /// The lines for the user about code that was read from outside, each of which comes once.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.reader.take_warnings()
    }

    /// The mapping of native code that holds the frame.
    pub fn native_mapping(&self, frame: RawFrame) -> Option<&Mapping> {
        let (image, _) = self.images.get(frame.image? as usize)?;
        (image.format != Format::Precompiled).then_some(&image.mapping)
    }

    pub(crate) fn is_native(&self, frame: RawFrame) -> bool {
        self.native_mapping(frame).is_some()
    }

    /// How many methods did not fit the table.
    pub fn overflowed(&self) -> u64 {
        self.methods.overflowed
    }

    pub(crate) fn forget_frames(&mut self, range: AddrRange, is_stale: impl Fn(&ManagedFrame) -> bool) {
        let stale = self.managed_frames.range(range).filter(|(_, frame)| is_stale(frame));
        for address in stale.map(|(&address, _)| address).collect::<Vec<u64>>() {
            self.managed_frames.remove(&address);
        }
    }

    /// Returns a frame that has the module and the offset of `raw`, but no name.
    pub(crate) fn locate(&mut self, catalog: &mut Catalog, raw: RawFrame) -> Frame {
        let Some((image, module)) = raw.image.and_then(|number| self.images.get_mut(number as usize)) else {
            return Frame { offset: raw.address, ..Frame::default() };
        };
        if *module == 0 {
            let mapping = &image.mapping;
            let path = mapping.name.clone();
            let build_id = image.build_id.clone();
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

    pub(crate) fn image(&self, raw: RawFrame) -> Option<Arc<Image>> {
        self.images.get(raw.image? as usize).map(|(image, _)| image.clone())
    }

    pub(crate) fn symbol_from_table(&mut self, image: &Image, address: u64) -> Option<Symbol> {
        let Format::Elf { bias } = image.format else { return None };
        let table = self.function_tables.entry(crate::file_key::file_key(image));
        let table = table.or_insert_with(|| (self.find_function_table)(&image.file));
        table.as_ref().filter(|_| image.is_unchanged())?.symbol(&image.file, address.wrapping_sub(bias))
    }

    pub(crate) fn nameless(&mut self, catalog: &mut Catalog, raw: RawFrame) -> Frame {
        Frame { kind: FrameKind::Managed.into(), ..self.locate(catalog, raw) }
    }

    /// Describes a frame by what the runtime has reported, and fills in from outside what that lacks.
    pub(crate) fn describe_managed(&mut self, catalog: &mut Catalog, raw: RawFrame) -> (Frame, Naming) {
        let (reported, is_certain) = self.describe_reported(catalog, raw);
        let naming = if is_certain { Naming::Certain } else { Naming::Unsure };
        if is_certain && reported.line > 0 {
            return (reported, naming);
        }
        let found = self.reader.get(&self.images).and_then(|reader| reader.code_at(raw.address));
        // The report is of the frame's own time, so it wins if the two differ.
        let Some(FoundCode { name, is_stub, source, is_permanent }) =
            found.filter(|found| !is_certain || found.name == reported.name)
        else {
            return (reported, naming);
        };
        let kind = if is_stub { FrameKind::Stub } else { FrameKind::Managed };
        let (file, line) = source.unwrap_or_default();
        let naming = if is_certain || is_permanent { Naming::Certain } else { Naming::Passing };
        (Frame { kind: kind.into(), name, file, line, ..reported }, naming)
    }

    /// Keeps a frame with a passing name, and gives its number, unless its address now has other code. Code that has
    /// just been freed has no `name`.
    pub(crate) fn renew(&mut self, raw: RawFrame, name: &str, time: u64) -> Option<u32> {
        let known = self.managed_frames.get_mut(&raw.address).filter(|known| known.raw == raw)?;
        let (read_at, known_name) = known.passing.as_mut()?;
        let was_just_there = name.is_empty() && time.saturating_sub(known.last_seen) < PASSING_NAME_LIFETIME;
        (was_just_there || **known_name == *name).then_some(())?;
        *read_at = time;
        known.last_seen = known.last_seen.max(time);
        Some(known.id)
    }

    fn describe_reported(&mut self, catalog: &mut Catalog, raw: RawFrame) -> (Frame, bool) {
        let place = self.locate(catalog, raw);
        let image = self.image(raw);
        let found = self.methods.find(raw.address, image.as_deref());
        let kind = if found.is_some_and(|(method, _)| method.is_stub) { FrameKind::Stub } else { FrameKind::Managed };
        let name = found.map(|(method, _)| method.name.to_string()).unwrap_or_default();
        let source = found.and_then(|(method, _)| method.lines.as_ref()?.at(raw.address));
        let (file, line) = source.map(|(file, line)| (file.to_string(), *line)).unwrap_or_default();
        (Frame { kind: kind.into(), name, file, line, ..place }, found.is_some_and(|(_, is_certain)| is_certain))
    }

    /// A runtime that has reported all its methods still has code that it never reports: the jumps between methods,
    /// which are always leaves, and precompiled stubs that call native code.
    pub(crate) fn is_stub(&self, raw: RawFrame, callee: Option<RawFrame>, has_likely_name: bool) -> bool {
        self.methods.complete && callee.map_or(!has_likely_name, |callee| raw.image.is_some() && self.is_native(callee))
    }

    /// Adds a method, and names the frames that were waiting for it.
    pub fn load(&mut self, catalog: &mut Catalog, code: Code) {
        let loaded = code.time;
        let (range, replaced) = self.methods.insert(code);
        for old in replaced {
            self.forget_frames(old, |frame| frame.is_certain);
        }
        // What ran there before this method was loaded was something else.
        self.forget_frames(range.clone(), |frame| !frame.is_certain && frame.first_seen + EARLY_START < loaded);
        self.rename_frames(catalog, range, |frame| !frame.is_certain);
    }

    /// Gives lines to a method, and to the frames that it has already.
    pub fn add_lines(&mut self, catalog: &mut Catalog, lines: CodeLines) {
        if let Some(range) = self.methods.add_lines(lines) {
            self.rename_frames(catalog, range, |frame| frame.is_certain);
        }
    }

    pub(crate) fn rename_frames(
        &mut self,
        catalog: &mut Catalog,
        range: AddrRange,
        is_waiting: impl Fn(&ManagedFrame) -> bool,
    ) {
        let waiting = self.managed_frames.range(range).map(|(_, frame)| frame).filter(|frame| is_waiting(frame));
        for (id, raw) in waiting.map(|frame| (frame.id, frame.raw)).collect::<Vec<_>>() {
            let (frame, naming) = self.describe_managed(catalog, raw);
            if naming == Naming::Certain {
                catalog.rename(id, frame);
                self.managed_frames.entry(raw.address).and_modify(|known| known.is_certain = true);
            }
        }
    }
}
