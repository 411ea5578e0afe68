//! What the unwinder and the symbolizer need from the runtimes.

use std::fs::File;
use std::sync::Arc;

use memsampler_facts::Change;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::{Mapping, Process};
use memsampler_symbolize::{CodeReader, FunctionTable};
use memsampler_unwind::{FrameStepper, OSR_CALL_BYTES, Position, RawFrame, StepOutcome};

use crate::RUNTIMES;
use crate::api::descriptor::Runtime;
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

/// Steps over and names the frames that the runtimes of one process describe. It costs other processes nothing.
pub struct RuntimeFrames {
    process: Arc<Process>,
    /// One for each runtime that has a reader, and whose library the process has mapped.
    readers: Vec<(&'static Runtime, Box<dyn FrameReader>)>,
}

impl RuntimeFrames {
    /// Reads nothing yet.
    pub fn new(process: Arc<Process>) -> Self {
        Self { process, readers: Vec::new() }
    }

    /// Takes note of a file that is mapped as code.
    pub fn add_code_file(&mut self, mapping: &Mapping) {
        for &runtime in RUNTIMES {
            if let Some(new_reader) = runtime.frames.reader
                && runtime.detection.libraries.contains(&mapping.file_name())
                && !self.readers.iter().any(|&(known, _)| std::ptr::eq(known, runtime))
            {
                self.readers.push((runtime, new_reader(Arc::clone(&self.process))));
            }
        }
        for (_, reader) in &mut self.readers {
            reader.add_code_file(mapping);
        }
    }

    /// Takes note of a change to the address space.
    pub fn apply(&mut self, change: &Change) {
        for (_, reader) in &mut self.readers {
            reader.apply(change);
        }
    }

    /// The names of the frames that are new. Call it often, since it also watches for code being unloaded.
    pub fn take_facts(&mut self) -> Vec<RuntimeFact> {
        self.readers.iter_mut().flat_map(|(_, reader)| reader.take_facts()).collect()
    }
}

impl FrameStepper for RuntimeFrames {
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
}
