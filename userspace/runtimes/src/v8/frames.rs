//! Names the JavaScript frames of a stack, in every tier.
//!
//! Closures move at each scavenge, so the kernel side notes each frame's `SharedFunctionInfo` at the event. That gives the
//! name. The line comes from the bytecode's offset in an interpreted frame, and from the address in a compiled one.

mod code;
mod fields;
mod functions;
mod initializers;
mod positions;
mod text;
mod translations;

use std::cell::OnceCell;
use std::sync::Arc;

use memsampler_facts::frame_recipe::FrameRecipe;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_facts::{ScriptFrame, StackCopy};
use memsampler_process::{CachedMemory, Mapping, Process};
use memsampler_unwind::{FrameStepper, RawFrame, RawStack, stack_word};

use super::binary::Binary;
use super::layout::Layout;
use super::objects::Objects;
use super::words::{WORD, small_integer, strong};
use crate::api::code_cache::Cache;
use crate::api::elf::Elf;
use crate::api::frame_numbers::FrameNumbers;
use crate::api::frames::FrameReader;
use code::{Code, Progress, Tier};
use fields::Fields;
use functions::{Found, Function, Functions, Heap};
use initializers::Initializers;
use positions::Position;

/// A frame record is the saved frame pointer and the return address.
const RECORD_BYTES: u64 = 2 * WORD;
/// How far below its record an interpreted frame has its bytecode, and its offset in that.
const BYTECODE_SLOT: u64 = 4 * WORD;
const OFFSET_SLOT: u64 = 5 * WORD;
/// The most that is read to name one frame, apart from its script.
const MAX_READ: u64 = 4 << 20;
const BYTECODE_SIZES: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";

/// All that decides the names of one native frame.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Site {
    shared_info: u64,
    identity: u64,
    /// The address, if it is not in a file.
    compiled: Option<u64>,
    /// The bytecode and the offset in it, if the frame seems to be an interpreted one.
    interpreted: Option<(u64, usize)>,
}

pub(super) struct JavaScriptFrames {
    process: Arc<Process>,
    /// The file that holds V8.
    library: Mapping,
    layout: Layout,
    fields: Fields,
    /// Read when baseline code is first met. A stripped Node 24 lacks them.
    bytecode_sizes: OnceCell<Vec<u8>>,
    functions: Functions,
    /// The frames of each site, innermost first. A builtin has none.
    sites: Cache<Site, Box<[u64]>>,
    numbers: FrameNumbers,
    initializers: Initializers,
}

impl JavaScriptFrames {
    /// Gives a reader if `file` holds a known version of V8.
    pub fn open(process: &Arc<Process>, file: &Elf, library: &Mapping) -> Option<Box<dyn FrameReader>> {
        let binary = Binary::of(file)?;
        Some(Box::new(Self {
            process: process.clone(),
            library: library.clone(),
            layout: Layout::new(&binary.constants)?,
            fields: Fields::new(&binary)?,
            bytecode_sizes: OnceCell::new(),
            functions: Functions::default(),
            sites: Cache::default(),
            numbers: FrameNumbers::new("JavaScript"),
            initializers: Initializers::default(),
        }))
    }

    /// Adds the frames that stand for `native`. A nameless one may yet get its name from a perf map.
    fn add_frames(&mut self, site: Site, native: RawFrame, frames: &mut Vec<RawFrame>) {
        if self.sites.get(&site).is_none()
            && let Some(numbers) = self.read_site(site)
        {
            let bytes = size_of_val(&numbers[..]);
            self.sites.insert(site, numbers.into(), bytes);
        }
        let made_up = |address| RawFrame { address, image: None };
        match self.sites.get(&site).map(|numbers| &numbers[..]) {
            None if site.compiled.is_none() => frames.push(made_up(self.numbers.of_unknown())),
            None | Some([]) => frames.push(native),
            Some(numbers) => frames.extend(numbers.iter().copied().map(made_up)),
        }
    }

    fn read_site(&mut self, site: Site) -> Option<Vec<u64>> {
        let Self { process, library, layout, fields, bytecode_sizes, functions, numbers, initializers, .. } = self;
        let mut number = |function: &Function, position: Option<Position>| {
            initializers.number(numbers, &function.name, function.source_at(position))
        };
        // A process that has exited can no longer be read, but its functions may be known.
        let Ok(uncached) = process.memory() else {
            let Found::Function(function) = functions.known(site.shared_info, site.identity)? else { return None };
            let interpreted = site.interpreted.filter(|_| site.compiled.is_none());
            return Some(vec![number(function, interpreted_position(function, interpreted, fields, None))]);
        };
        let memory = CachedMemory::new(&uncached, MAX_READ);
        let heap = Heap { objects: Objects { memory: &memory, layout }, uncached: &uncached, fields };
        let function = match functions.find(&heap, site.shared_info, site.identity) {
            Found::Function(function) => function,
            Found::Builtin => return Some(Vec::new()),
            Found::Gone => return None,
        };
        let code = site.compiled.and_then(|address| Code::at(&heap, address));
        let position = match code {
            Some(code) if code.tier == Tier::Optimized => {
                let running = code.running_functions(&heap, site.identity).unwrap_or_default().into_iter();
                let named = running.map(|(shared_info, progress)| {
                    let Found::Function(function) = functions.find(&heap, shared_info, heap.identity(shared_info)?)
                    else {
                        return None;
                    };
                    let position = match progress {
                        Progress::InScript(position) => Some(position),
                        Progress::InBytecode(offset) => function.position_of_bytecode(offset),
                    };
                    Some(number(&function, position))
                });
                if let Some(all) = named.collect::<Option<Vec<u64>>>().filter(|all| !all.is_empty()) {
                    return Some(all);
                }
                None
            }
            Some(code) if code.tier == Tier::Baseline => {
                let sizes = bytecode_sizes.get_or_init(|| read_bytecode_sizes(process, library).unwrap_or_default());
                let offset = code.bytecode_offset(&heap, site.shared_info, sizes);
                offset.and_then(|offset| function.position_of_bytecode(offset))
            }
            _ => interpreted_position(&function, site.interpreted, fields, heap.bytecode_behind(site.shared_info)),
        };
        Some(vec![number(&function, position)])
    }
}

/// The position of a frame whose slots have the function's bytecode, at its former address or at its `present` one.
fn interpreted_position(
    function: &Function,
    slots: Option<(u64, usize)>,
    fields: &Fields,
    present: Option<u64>,
) -> Option<Position> {
    let (_, offset) = slots.filter(|&(bytecode, _)| [function.bytecode, present].contains(&Some(bytecode)))?;
    // The offset counts from the tagged reference.
    function.position_of_bytecode(offset as i64 + 1 - fields.bytecode_offset as i64)
}

fn read_bytecode_sizes(process: &Process, library: &Mapping) -> Option<Vec<u8>> {
    let file = Elf::open(process, library)?;
    let read = |file: &Elf| file.bytes_of(&file.extent_of(BYTECODE_SIZES)?);
    read(&file).or_else(|| read(&file.with_local_symbols()))
}

fn site_of(stack: &StackCopy<'_>, frame: &ScriptFrame, native: RawFrame, is_leaf: bool) -> Site {
    let slot = |distance: u64| stack_word(stack, frame.address_on_stack(stack.sp).wrapping_sub(distance));
    let slots = slot(BYTECODE_SLOT).and_then(strong).zip(slot(OFFSET_SLOT).and_then(small_integer));
    Site {
        shared_info: frame.code(),
        identity: frame.identity,
        compiled: native.image.is_none().then_some(native.address),
        // The interpreter keeps the offset in a register, and saves it only for a call.
        interpreted: slots.filter(|_| !is_leaf || stack.after_call),
    }
}

impl FrameStepper for JavaScriptFrames {
    fn merge(&mut self, stack: &StackCopy<'_>, native: &mut RawStack, ends: &[u64]) {
        let mut noted = stack.script.frames.iter().peekable();
        let end_of = |frame: &ScriptFrame| frame.address_on_stack(stack.sp).wrapping_add(RECORD_BYTES);
        let mut frames = Vec::with_capacity(native.frames.len());
        for (depth, (&raw, &end)) in native.frames.iter().zip(ends).enumerate() {
            // What lies within another frame is left over from earlier calls.
            while noted.next_if(|frame| end_of(frame) < end).is_some() {}
            match noted.next_if(|frame| end_of(frame) == end) {
                Some(frame) => self.add_frames(site_of(stack, frame, raw, depth == 0), raw, &mut frames),
                None => frames.push(raw),
            }
        }
        self.initializers.join_to_constructors(&mut self.numbers, &mut frames);
        native.frames = frames;
    }
}

impl FrameReader for JavaScriptFrames {
    fn recipe(&self) -> Option<FrameRecipe> {
        let code = (self.layout.shared_info as u64 * WORD).checked_sub(1)?;
        Some(FrameRecipe::OnStack { code: code as u16, identity: self.fields.identity })
    }

    fn take_facts(&mut self) -> Vec<RuntimeFact> {
        std::mem::take(&mut self.numbers.facts)
    }
}
