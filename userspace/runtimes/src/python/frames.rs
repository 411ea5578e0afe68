//! Names the Python frames of a stack, and puts them where the interpreter's loop is among the native ones.

use std::sync::Arc;

use memsampler_facts::frame_recipe::FrameRecipe;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_facts::{ScriptFrame, StackCopy};
use memsampler_process::{Mapping, Process};
use memsampler_unwind::{FrameStepper, RawFrame, RawStack, stack_word};

use super::build::Build;
use super::code::Code;
use crate::api::code_cache::Cache;
use crate::api::elf::Elf;
use crate::api::frame_numbers::FrameNumbers;
use crate::api::frames::FrameReader;

pub(super) struct PythonFrames {
    process: Arc<Process>,
    build: Build,
    /// By address and identity.
    codes: Cache<(u64, u64), Arc<Code>>,
    /// By the code's identity and the frame's position. The interpreter's own glue has no frame.
    sites: Cache<(u64, u32), Option<u64>>,
    numbers: FrameNumbers,
}

impl PythonFrames {
    /// Gives a reader if `file` holds a known release of CPython.
    pub fn open(process: &Arc<Process>, file: &Elf, _: &Mapping) -> Option<Box<dyn FrameReader>> {
        Some(Box::new(Self {
            build: Build::of(file)?,
            process: process.clone(),
            codes: Cache::default(),
            sites: Cache::default(),
            numbers: FrameNumbers::new("Python"),
        }))
    }

    fn number(&mut self, frame: &ScriptFrame) -> Option<u64> {
        let site = (frame.identity, frame.position);
        if let Some(&known) = self.sites.get(&site) {
            return known;
        }
        let Some(code) = self.code(frame) else { return Some(self.numbers.of_unknown()) };
        let source = Some((code.file.clone(), code.line(&self.build, frame.position).unwrap_or(0)));
        let number = (!code.is_glue()).then(|| self.numbers.of_method(&code.name, source));
        self.sites.insert(site, number, 0);
        number
    }

    fn code(&mut self, frame: &ScriptFrame) -> Option<Arc<Code>> {
        let key = (frame.code(), frame.identity);
        let known = self.codes.get(&key).cloned();
        if known.as_ref().is_some_and(|code| !code.lacks_copy(&self.build, frame.position)) {
            return known;
        }
        let memory = self.process.memory().ok();
        let Some(code) = memory.and_then(|memory| Code::read(&memory, &self.build, frame.code(), frame.identity))
        else {
            return known;
        };
        let code = Arc::new(code);
        self.codes.insert(key, code.clone(), code.weight());
        Some(code)
    }

    /// Adds the frames that one call of the interpreter's loop runs.
    fn add_call(&mut self, call: &[ScriptFrame], frames: &mut Vec<RawFrame>) {
        for frame in call {
            if !(self.build.layout.has_entry_frames && frame.is_entry()) {
                frames.extend(self.number(frame).map(|address| RawFrame { address, image: None }));
            }
        }
    }

    /// Splits the frames by the calls of the interpreter's loop, innermost first. Each call has the address of something
    /// that it keeps on the native stack, where the release has such a thing.
    fn calls<'a>(&self, stack: &StackCopy<'a>) -> Vec<(&'a [ScriptFrame], Option<u64>)> {
        let layout = self.build.layout;
        let previous = |&holder: &u64| stack_word(stack, holder.checked_add(layout.holder?.1.into())?);
        let mut holders = std::iter::successors(layout.holder.map(|_| stack.script.frame_holder), previous);
        let mut anchor = |call: &[ScriptFrame]| match layout.has_entry_frames {
            true => call.last().filter(|last| last.is_entry()).map(|entry| entry.address_on_stack(stack.sp)),
            false => holders.next(),
        };
        stack.script.frames.split_inclusive(ScriptFrame::is_entry).map(|call| (call, anchor(call))).collect()
    }
}

impl FrameStepper for PythonFrames {
    fn merge(&mut self, stack: &StackCopy<'_>, native: &mut RawStack, ends: &[u64]) {
        let mut calls = self.calls(stack).into_iter().peekable();
        let mut frames = Vec::with_capacity(native.frames.len() + stack.script.frames.len());
        let mut after_last_call = None;
        for (&raw, &end) in native.frames.iter().zip(ends) {
            let is_loop = self.build.interpreter_loop.iter().any(|part| part.contains(&raw.address));
            if let Some((call, _)) = calls.next_if(|(_, anchor)| anchor.map_or(is_loop, |anchor| anchor < end)) {
                self.add_call(call, &mut frames);
                after_last_call = Some(frames.len());
            } else if raw.image.is_some() || after_last_call != Some(frames.len()) {
                // What is left out is the trampoline of `-X perf`, which would name the function a second time.
                frames.push(raw);
            }
        }
        // The native stack has ended early, or did not show where these were called.
        let root = frames.split_off(after_last_call.filter(|_| native.whole).unwrap_or(frames.len()));
        calls.for_each(|(call, _)| self.add_call(call, &mut frames));
        if stack.script.is_cut_short {
            native.whole = false;
        } else {
            frames.extend(root);
        }
        native.frames = frames;
    }
}

impl FrameReader for PythonFrames {
    fn recipe(&self) -> Option<FrameRecipe> {
        Some(self.build.recipe())
    }

    fn take_facts(&mut self) -> Vec<RuntimeFact> {
        std::mem::take(&mut self.numbers.facts)
    }
}
