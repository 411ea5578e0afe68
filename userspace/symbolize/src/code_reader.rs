//! The hook through which a runtime's compiled code is named from the runtime's own tables, one address at a time.

use std::sync::Arc;

use memsampler_process::{Mapping, Process};
use memsampler_unwind::{Format, Image};

/// What a runtime has at an address now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FoundCode {
    /// The name as in source code.
    pub name: String,
    /// Whether it is the runtime's internal code.
    pub is_stub: bool,
    /// The file and the line of that address.
    pub source: Option<(String, u32)>,
    /// Whether no other code can ever take its place.
    pub is_permanent: bool,
}

/// Reads one process's compiled code from outside.
pub trait CodeReader: Send + Sync {
    /// The code at `address`, if it is the runtime's and can be read.
    fn code_at(&mut self, address: u64) -> Option<FoundCode>;
}

/// Makes a reader if this mapping of native code is a runtime's.
pub type OpenCodeReader = fn(&Process, &Mapping) -> Option<Box<dyn CodeReader>>;

/// A process's reader, which is looked for only once a frame needs it.
pub(crate) struct LazyReader {
    open: OpenCodeReader,
    /// How many of the process's images have been offered to `open`.
    offered: usize,
    reader: Option<Box<dyn CodeReader>>,
}

impl LazyReader {
    pub(crate) fn new(open: OpenCodeReader) -> Self {
        Self { open, offered: 0, reader: None }
    }

    /// `images` are all that the process has ever had. After an exec, the newest runtime among them counts.
    pub(crate) fn code_at(&mut self, images: &[(Arc<Image>, u32)], address: u64) -> Option<FoundCode> {
        let new = images[std::mem::replace(&mut self.offered, images.len())..].iter().map(|(image, _)| image);
        let mut native = new.rev().filter(|image| image.format != Format::Precompiled);
        if let Some(reader) = native.find_map(|image| (self.open)(image.process()?, &image.mapping)) {
            self.reader = Some(reader);
        }
        self.reader.as_mut()?.code_at(address)
    }
}
