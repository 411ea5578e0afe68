//! How a runtime helps to unwind and name the frames of the code that it runs.

use std::sync::Arc;

use memsampler_facts::Change;
use memsampler_facts::frame_recipe::FrameRecipe;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::{Mapping, Process};
use memsampler_unwind::{FrameStepper, IsOsrCall};

use super::elf::Elf;

type OpenFrameReader = fn(&Arc<Process>, &Elf, &Mapping) -> Option<Box<dyn FrameReader>>;

pub(crate) struct Frames {
    /// Makes the reader of one process, if this file of its code holds the runtime. It sees the program, and the libraries
    /// that the runtime's `Detection` names.
    pub reader: Option<OpenFrameReader>,
    /// Recognizes the call by which a running method moves to an optimized body.
    pub is_osr_call: IsOsrCall,
    /// If the mapping is of the runtime's code, the offsets in its file at which it begins to take an event's stack.
    pub stack_walks: fn(&Process, &Mapping) -> Option<Vec<u64>>,
}

impl Frames {
    pub const NONE: Self = Self { reader: None, is_osr_call: |_| false, stack_walks: |_, _| None };
}

/// Steps over and names a runtime's frames by reading the runtime's own tables.
pub(crate) trait FrameReader: FrameStepper + Send {
    /// What the kernel side must note at each event, beside the native stack.
    fn recipe(&self) -> Option<FrameRecipe> {
        None
    }

    /// Takes note of a change to the address space.
    fn apply(&mut self, _change: &Change) {}

    /// The names of the frames that are new since the last call. It is called often.
    fn take_facts(&mut self) -> Vec<RuntimeFact> {
        Vec::new()
    }
}
