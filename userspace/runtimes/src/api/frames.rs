//! How a runtime helps to unwind the frames of the code that it compiles.

use std::sync::Arc;

use memsampler_facts::Change;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::{Mapping, Process};
use memsampler_unwind::{FrameStepper, IsOsrCall};

type NewFrameReader = fn(Arc<Process>) -> Box<dyn FrameReader>;

pub(crate) struct Frames {
    /// Makes the reader of one process, when that first maps one of the runtime's `Detection::libraries`.
    pub reader: Option<NewFrameReader>,
    /// Recognizes the call by which a running method moves to an optimized body.
    pub is_osr_call: IsOsrCall,
}

impl Frames {
    pub const NONE: Self = Self { reader: None, is_osr_call: |_| false };
}

/// Steps over and names a runtime's frames by reading the runtime's own tables.
pub(crate) trait FrameReader: FrameStepper {
    /// Takes note of a file that is mapped as code.
    fn add_code_file(&mut self, mapping: &Mapping);

    /// Takes note of a change to the address space.
    fn apply(&mut self, change: &Change);

    /// The names of the frames that are new since the last call. It is called often.
    fn take_facts(&mut self) -> Vec<RuntimeFact>;
}
