//! A target that comes from a core file: the kernel's, gcore's or .NET's createdump's.
//!
//! A core is as untrusted as a process. `docs/internals/cores.md` says how the three writers differ.

mod dump;
mod error;
mod files;
mod image;
mod layout;
mod memory;
mod names;
mod notes;
mod residency;
mod segments;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use memsampler_facts::units::size;
use rustix::fs::{Mode, OFlags};

use crate::maps::Mapping;
use crate::view::TargetView;
use dump::{Dump, Writer};
pub use error::CoreError;
use files::CoreFiles;
use layout::Omitted;
use memory::CoreMemory;
pub use notes::CoreThread;

/// A process as a core file shows it.
pub struct Core {
    memory: CoreMemory,
    resident: Vec<Range<u64>>,
    program_inode: Option<u64>,
}

impl Core {
    /// Reads the core at `path`. The files that it names are sought under `sysroot`, or else under `/`.
    pub fn open(path: &Path, sysroot: Option<&Path>) -> Result<Self, CoreError> {
        // Without `O_NONBLOCK`, opening a FIFO would wait for a writer.
        let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
        Self::read(file.map_err(std::io::Error::from)?.into(), sysroot)
    }

    /// Like [`Self::open`], for a file that is open.
    pub fn read(file: File, sysroot: Option<&Path>) -> Result<Self, CoreError> {
        let dump = Dump::read(file)?;
        let files = CoreFiles::find(&dump, sysroot)?;
        let mut regions = layout::regions(&dump, &files);
        let resident = residency::measure(&dump, &mut regions)?;
        let program_inode = names::name_regions(&dump, &mut regions);
        let (mappings, omitted) = regions.into_iter().map(|region| (region.mapping, region.omitted)).unzip();
        Ok(Self { memory: CoreMemory { dump, files, mappings, omitted }, resident, program_inode })
    }

    /// The process as a target.
    pub fn view(&self) -> TargetView<'_> {
        TargetView {
            memory: &self.memory,
            mappings: &self.memory.mappings,
            resident: &self.resident,
            files: &self.memory.files,
            page_size: self.memory.dump.page_size,
            program_inode: self.program_inode,
            running: None,
        }
    }

    /// The pid that the process had, or 0 if the core does not tell.
    pub fn pid(&self) -> u32 {
        self.memory.dump.notes.pid
    }

    /// The name of the process, or nothing if the core does not tell.
    pub fn comm(&self) -> &str {
        &self.memory.dump.notes.comm
    }

    /// Its threads.
    pub fn threads(&self) -> &[CoreThread] {
        &self.memory.dump.notes.threads
    }

    /// Whether the core may lack memory or registers that the process wrote pointers to.
    pub fn is_partial(&self) -> bool {
        let dump = &self.memory.dump;
        dump.is_truncated() || dump.writer == Writer::Selective || self.threads().is_empty() || self.omitted_bytes() > 0
    }

    /// The writable memory that the writer left out, and that no file can stand in for.
    fn omitted_bytes(&self) -> u64 {
        let CoreMemory { dump, mappings, omitted, .. } = &self.memory;
        let unknown =
            mappings.iter().zip(omitted).filter(|(one, omitted)| one.writable && **omitted == Omitted::Unknown);
        let missing = |mapping: &Mapping| mapping.size() - dump.declared_bytes(mapping.start..mapping.end);
        unknown.map(|(mapping, _)| missing(mapping)).sum()
    }

    /// What the core lacks, and the remedies, as sentences.
    pub fn warnings(&self) -> Vec<String> {
        let dump = &self.memory.dump;
        let mut warnings = Vec::new();
        if dump.is_truncated() {
            warnings.push(format!(
                "The core is truncated: it has {} of {}. What is cut off is unknown, and in no resident size. Check \
                 `ulimit -c`, the free disk space, and the size limits in coredump.conf.",
                size(dump.length),
                size(dump.expected_length)
            ));
        }
        if dump.notes.files.is_empty() {
            warnings.push("The core has no list of mapped files, so runtimes, types and globals have no names.".into());
        }
        if dump.writer == Writer::Selective {
            warnings.push(
                "The core lacks most of the libraries' data, and so some holders. `createdump --full` and \
                 `dotnet-dump collect --type Full` keep all of it."
                    .into(),
            );
        } else if self.omitted_bytes() > 0 {
            warnings.push(format!(
                "The core leaves out {} of writable memory, which is untouched, a shared file, or excluded by \
                 MADV_DONTDUMP or coredump_filter. Its contents are unknown.",
                size(self.omitted_bytes())
            ));
        }
        if dump.is_foreign() {
            warnings.push("The core is from another kind of processor, so some threads' stacks may be missed.".into());
        }
        warnings.extend(self.memory.files.warnings());
        warnings
    }
}
