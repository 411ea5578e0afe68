//! What the unwinder and the symbolizer need from the runtimes.

use std::cell::OnceCell;
use std::fs::File;
use std::sync::Arc;

use memsampler_facts::frame_recipe::FrameRecipe;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_facts::{Change, StackCopy};
use memsampler_process::{Mapping, Process};
use memsampler_symbolize::{CodeReader, FunctionTable};
use memsampler_unwind::{FrameStepper, OSR_CALL_BYTES, Position, RawFrame, RawStack, StepOutcome};

use crate::RUNTIMES;
use crate::api::descriptor::Runtime;
use crate::api::elf::Elf;
use crate::api::frames::FrameReader;

/// Whether `code` ends in any runtime's call for an on-stack replacement. It is for [`memsampler_unwind::Unwinder::new`].
pub fn is_osr_call(code: &[u8; OSR_CALL_BYTES]) -> bool {
    RUNTIMES.iter().any(|runtime| (runtime.frames.is_osr_call)(code))
}

/// Any runtime's own table of the functions in `file`. It is for [`memsampler_symbolize::ProcessCode::new`].
pub fn find_function_table(file: &File) -> Option<Box<dyn FunctionTable>> {
    RUNTIMES.iter().find_map(|runtime| (runtime.names.function_table)(file))
}

/// Any runtime's reader of compiled code, if `mapping` is that runtime's. It is for [`memsampler_symbolize::ProcessCode::new`].
pub fn open_code_reader(process: &Process, mapping: &Mapping) -> Option<Box<dyn CodeReader>> {
    RUNTIMES.iter().find_map(|runtime| (runtime.names.code_reader)(process, mapping))
}

/// If `mapping` is of a runtime that takes the stacks of its own events, the offsets in its file at which it begins to.
pub fn find_stack_walks(process: &Process, mapping: &Mapping) -> Option<Vec<u64>> {
    RUNTIMES.iter().find_map(|runtime| (runtime.frames.stack_walks)(process, mapping))
}

/// Steps over and names the frames that the runtimes of one process describe. It costs other processes nothing.
pub struct RuntimeFrames {
    process: Arc<Process>,
    /// An address in the code of the present program.
    program: OnceCell<Option<u64>>,
    /// One for each runtime that has a reader, and whose code the process has mapped.
    readers: Vec<(&'static Runtime, Box<dyn FrameReader>)>,
}

impl RuntimeFrames {
    /// Reads nothing yet.
    pub fn new(process: Arc<Process>) -> Self {
        Self { process, program: OnceCell::new(), readers: Vec::new() }
    }

    /// Takes note of a file that is mapped as code.
    pub fn add_code_file(&mut self, mapping: &Mapping) {
        let program = self.program.get_or_init(|| Some(self.process.stat().ok()?.startcode));
        let is_program = program.is_some_and(|address| mapping.contains(address));
        let file = OnceCell::new();
        for &runtime in RUNTIMES {
            if let Some(open) = runtime.frames.reader
                && (is_program || runtime.detection.names_library(mapping))
                && !self.readers.iter().any(|&(known, _)| std::ptr::eq(known, runtime))
                && let Some(file) = file.get_or_init(|| Elf::open(&*self.process, mapping))
                && let Some(reader) = open(&self.process, file, mapping)
            {
                self.readers.push((runtime, reader));
            }
        }
    }

    /// What the kernel side must note at each event. It serves one runtime, which is the first that was loaded.
    pub fn recipe(&self) -> Option<FrameRecipe> {
        self.readers.iter().find_map(|(_, reader)| reader.recipe())
    }

    /// Takes note of a change to the address space. After an exec, the facts that were not taken are gone.
    pub fn apply(&mut self, change: &Change) {
        if *change == Change::Executed {
            *self = Self::new(self.process.clone());
        }
        for (_, reader) in &mut self.readers {
            reader.apply(change);
        }
    }

    /// The names of the frames that are new. Call it often, since it also watches for code being unloaded.
    pub fn take_facts(&mut self) -> Vec<RuntimeFact> {
        self.readers.iter_mut().flat_map(|(_, reader)| reader.take_facts()).collect()
    }

    fn reader_with_recipe(&mut self) -> Option<&mut Box<dyn FrameReader>> {
        self.readers.iter_mut().map(|(_, reader)| reader).find(|reader| reader.recipe().is_some())
    }
}

impl FrameStepper for RuntimeFrames {
    fn begin(&mut self, stack: &StackCopy<'_>) {
        if let Some(reader) = self.reader_with_recipe() {
            reader.begin(stack);
        }
    }

    #[inline]
    fn step(
        &mut self,
        at: Position,
        stack: &dyn Fn(u64) -> Option<u64>,
        time: u64,
        frames: &mut Vec<RawFrame>,
    ) -> StepOutcome {
        let mut outcomes = self.readers.iter_mut().map(|(_, reader)| reader.step(at, stack, time, frames));
        outcomes.find(|&outcome| outcome != StepOutcome::OtherCode).unwrap_or(StepOutcome::OtherCode)
    }

    fn merge(&mut self, stack: &StackCopy<'_>, native: &mut RawStack, ends: &[u64]) {
        if let Some(reader) = self.reader_with_recipe() {
            reader.merge(stack, native, ends);
        }
    }
}
