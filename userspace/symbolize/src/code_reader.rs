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

    /// Whether the method at `address` is known to be one that only native code calls.
    fn is_callback(&mut self, _address: u64) -> bool {
        false
    }

    /// The lines for the user that are new since the last call.
    fn take_warnings(&mut self) -> Vec<String> {
        Vec::new()
    }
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
    pub(crate) fn get(&mut self, images: &[(Arc<Image>, u32)]) -> Option<&mut Box<dyn CodeReader>> {
        let new = images[std::mem::replace(&mut self.offered, images.len())..].iter().map(|(image, _)| image);
        let mut native = new.rev().filter(|image| image.format != Format::Precompiled);
        if let Some(reader) = native.find_map(|image| (self.open)(image.process()?, &image.mapping)) {
            self.reader = Some(reader);
        }
        self.reader.as_mut()
    }

    pub(crate) fn take_warnings(&mut self) -> Vec<String> {
        self.reader.as_mut().map(|reader| reader.take_warnings()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use memsampler_facts::{MILLISECOND, SECOND};
    use memsampler_unwind::{RawFrame, RawStack};

    use super::*;
    use crate::{ProcessCode, Symbolizer};

    /// Gives these names in turn, with nothing for an empty one.
    struct Script(std::vec::IntoIter<&'static str>, bool);

    impl CodeReader for Script {
        fn code_at(&mut self, _: u64) -> Option<FoundCode> {
            let name = self.0.next().filter(|name| !name.is_empty())?.to_owned();
            Some(FoundCode { name, is_stub: false, source: None, is_permanent: self.1 })
        }
    }

    /// Whether each later sample of one address gets the same stack as the one before it.
    fn stays(names: Vec<&'static str>, is_permanent: bool, times: &[u64]) -> Vec<bool> {
        let mut code = ProcessCode::default();
        code.reader.reader = Some(Box::new(Script(names.into_iter(), is_permanent)));
        let mut symbolizer = Symbolizer::default();
        let raw = RawStack { frames: vec![RawFrame { address: 64, image: None }], whole: true };
        let stacks: Vec<u32> = times.iter().map(|&time| symbolizer.user_stack(&mut code, 0, &raw, time)).collect();
        stacks.windows(2).map(|pair| pair[0] == pair[1]).collect()
    }

    #[test]
    fn code_that_can_be_freed_is_read_again_and_other_code_is_not() {
        let times = [SECOND, 2 * SECOND, 3 * SECOND];
        assert_eq!(stays(vec!["old", "old", "new"], false, &times), [true, false]);
        assert_eq!(stays(vec!["old", "new", "new"], true, &times), [true, true]);
    }

    #[test]
    fn freed_code_keeps_its_name_only_for_the_samples_that_were_waiting() {
        let times = [0, 200, 300, 2000].map(|time| time * MILLISECOND);
        assert_eq!(stays(vec!["old"], false, &times), [true, true, false]);
    }
}
