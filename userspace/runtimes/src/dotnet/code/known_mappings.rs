//! A process's mappings as they were last read. A .NET process has a thousand, which take a millisecond to list.

use memsampler_process::{Mapping, Process};

/// After this many readings, addresses that are new stay unknown.
const MAX_READINGS: u32 = 256;

pub(super) struct KnownMappings {
    process: Process,
    mappings: Vec<Mapping>,
    readings: u32,
}

impl KnownMappings {
    pub fn new(process: Process) -> Self {
        Self { process, mappings: Vec::new(), readings: 0 }
    }

    /// The mapping at `address`. They are read again unless the last reading has one there that `is_lasting`.
    pub fn at(&mut self, address: u64, is_lasting: impl Fn(&Mapping) -> bool) -> Option<&Mapping> {
        if !self.find(address).is_some_and(is_lasting) && self.readings < MAX_READINGS {
            self.readings += 1;
            self.mappings = self.process.maps().ok()?;
        }
        self.find(address)
    }

    fn find(&self, address: u64) -> Option<&Mapping> {
        let index = self.mappings.partition_point(|mapping| mapping.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.contains(address))
    }
}
