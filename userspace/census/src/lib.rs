//! Measures a process from outside, through `/proc`, without hooking or stopping it.

mod machine;
mod pagemap;

use std::io;
use std::sync::Arc;

use memsampler_facts::{Area, Survey};
use memsampler_process::{Mapping, Process, now};

pub use machine::HugePages;

/// Takes repeated measurements of one process.
pub struct Census {
    process: Arc<Process>,
}

/// One measurement.
pub struct Reading {
    /// The mappings and resident pages.
    pub survey: Survey,
    /// When the survey's last part was read.
    pub finished: u64,
}

impl Census {
    /// Reads nothing yet.
    pub fn new(process: Arc<Process>) -> Self {
        Self { process }
    }

    /// Fails if the process is exiting, since its mappings are then going away unread.
    pub fn take(&mut self) -> io::Result<Reading> {
        let started = now();
        let mappings = self.process.smaps()?;
        let resident = pagemap::resident_runs(&self.process, &mappings)?;
        let finished = now();
        if self.process.read_proc("statm")?.starts_with("0 ") {
            return Err(io::Error::other("the process is exiting"));
        }
        Ok(Reading { survey: Survey { started, areas: mappings.iter().map(area).collect(), resident }, finished })
    }
}

fn area(mapping: &Mapping) -> Area {
    let name = match mapping.file_name() {
        "" => "[anonymous]",
        name => name,
    };
    Area {
        span: mapping.start..mapping.end,
        accessible: mapping.accessible(),
        anonymous: mapping.is_anonymous(),
        huge: mapping.usage.huge_eligible && mapping.is_anonymous(),
        name: name.to_owned(),
    }
}
