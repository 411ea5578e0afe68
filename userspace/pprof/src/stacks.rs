//! Converts a profile's mappings, functions and locations into a recording's modules, frames and stacks.

use std::collections::HashMap;
use std::ops::Range;

use memsampler_recording::schema::{Definitions, Frame, FrameKind, Metric, Module};

use crate::error::Error;
use crate::proto;
use crate::size_limit::{SizeLimit, StringTable};

/// The bytes that one stack node takes in `Definitions`, in the lookup table and in `Tables` together.
const STACK_BYTES: usize = 64;

/// Code that a profiler's stacks go through, and that is linked into the program: Go's, jemalloc's and tcmalloc's.
const GO_RUNTIME: [&str; 4] = ["runtime.", "runtime/", "internal/", "syscall."];
const ALLOCATORS: [&str; 7] = ["_rjem_", "je_", "prof_backtrace", "prof_alloc_prep", "imalloc", "tcmalloc::", "tc_"];

// The keys of these maps come from an untrusted file, so they keep the standard hasher, which resists chosen
// collisions.
pub(crate) struct Stacks {
    pub(crate) definitions: Definitions,
    /// Each location's frames, innermost first.
    frames: HashMap<u64, Range<u32>>,
    known: HashMap<(u32, u32), u32>,
}

fn by_id<T>(noun: &str, items: impl Iterator<Item = (u64, T)>) -> Result<HashMap<u64, T>, Error> {
    let mut table = HashMap::new();
    for (id, item) in items {
        if id == 0 || table.insert(id, item).is_some() {
            return Err(Error::Damaged(format!("the {noun} id {id} is reserved or used twice")));
        }
    }
    Ok(table)
}

fn missing(noun: &str, id: u64) -> Error {
    Error::Damaged(format!("it has no {noun} {id}"))
}

/// Decodes a build id. One that is not hexadecimal gives no bytes.
fn decode_hex(text: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(byte).collect::<Option<_>>().unwrap_or_default()
}

/// pprof has no kinds of frame, so they follow from where a frame is and how it reads.
fn kind_of(frame: &Frame, module: Option<&Module>, own_metric: Option<Metric>) -> FrameKind {
    let has_no_location = frame.offset == 0 && frame.file.is_empty();
    let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| frame.name.starts_with(prefix));
    match module.map(|module| module.path.as_str()) {
        _ if own_metric.is_none() && (begins(&GO_RUNTIME) || begins(&ALLOCATORS)) => FrameKind::Stub,
        Some(path) if path.starts_with("[kernel") => FrameKind::Kernel,
        Some(path) if path.ends_with(".dll") => FrameKind::Managed,
        Some(_) => FrameKind::Native,
        None if has_no_location && frame.name.starts_with('[') && frame.name.ends_with(']') => FrameKind::Note,
        None if has_no_location && matches!(own_metric, Some(Metric::GcAlloc | Metric::GcLive | Metric::Events)) => {
            FrameKind::Data
        }
        None => FrameKind::Managed,
    }
}

/// Whether it only says where the frame is, as `libz.so.1+0x1f0` does.
fn is_placeholder(frame: &Frame, module: Option<&Module>) -> bool {
    let file = module.map_or("[jit]", |module| module.path.rsplit('/').next().unwrap_or_default());
    let offset = frame.name.strip_prefix(file).and_then(|rest| rest.strip_prefix("+0x"));
    frame.offset != 0 && offset.is_some_and(|offset| offset == format!("{:x}", frame.offset))
}

impl Stacks {
    /// `own_metric` is known if memsampler wrote the profile.
    pub(crate) fn new(
        profile: &proto::Profile,
        strings: &mut StringTable<'_>,
        own_metric: Option<Metric>,
    ) -> Result<Self, Error> {
        let mut definitions = Definitions::default();
        for mapping in &profile.mappings {
            definitions.modules.push(Module {
                path: strings.copy(mapping.file)?,
                build_id: decode_hex(&strings.copy(mapping.build_id)?),
                start: mapping.start,
                end: mapping.limit,
                offset: mapping.offset,
                address: None,
            });
        }
        let modules = by_id("mapping", profile.mappings.iter().map(|mapping| mapping.id).zip(1u32..))?;
        let functions = by_id("function", profile.functions.iter().map(|function| (function.id, function)))?;

        let mut frames = Vec::new();
        for location in &profile.locations {
            // pprof too takes an unknown mapping for none.
            let number = modules.get(&location.mapping).copied().unwrap_or(0);
            let module = definitions.modules.get((number as usize).wrapping_sub(1));
            let offset = module.map_or(0, |module| module.offset.wrapping_sub(module.start));
            let base = Frame { module: number, offset: location.address.wrapping_add(offset), ..Frame::default() };
            let first = definitions.frames.len() as u32 + 1;
            for index in 0..location.lines.len().max(1) {
                let mut frame = Frame { inlined: index + 1 < location.lines.len(), ..base.clone() };
                if let Some(line) = location.lines.get(index) {
                    let function = functions.get(&line.function).ok_or_else(|| missing("function", line.function))?;
                    frame.name = strings.copy(if function.name == 0 { function.system_name } else { function.name })?;
                    frame.file = strings.copy(function.file)?;
                    frame.line = line.line.try_into().unwrap_or(0);
                }
                frame.kind = kind_of(&frame, module, own_metric).into();
                if is_placeholder(&frame, module) {
                    frame.name.clear();
                }
                strings.size_limit.reserve(size_of::<Frame>())?;
                definitions.frames.push(frame);
            }
            frames.push((location.id, first..definitions.frames.len() as u32 + 1));
        }
        Ok(Self { definitions, frames: by_id("location", frames.into_iter())?, known: HashMap::new() })
    }

    /// The number of the stack with these locations, leaf first.
    pub(crate) fn number(&mut self, locations: &[u64], size_limit: &mut SizeLimit) -> Result<u32, Error> {
        let mut stack = 0;
        for &location in locations.iter().rev() {
            let frames = self.frames.get(&location).ok_or_else(|| missing("location", location))?;
            for frame in frames.clone().rev() {
                let caller = stack;
                let next = self.known.len() as u32 + 1;
                stack = *self.known.entry((caller, frame)).or_insert(next);
                if stack == next {
                    self.definitions.stack_callers.push(caller);
                    self.definitions.stack_frames.push(frame);
                }
                // A known stack takes no memory, but it still counts, because every report walks it once for each
                // sample.
                size_limit.reserve(if stack == next { STACK_BYTES } else { STACK_BYTES / 4 })?;
            }
        }
        Ok(stack)
    }
}
