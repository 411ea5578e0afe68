//! The one way to change a target's memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::handle::Process;

/// Writes to one address space. After an exec or an exit every access fails, so none can reach another program.
///
/// Unlike [`TargetMemory`](super::reader::TargetMemory), it faults in each page that it touches.
#[derive(Debug)]
pub struct MemoryWriter(File);

impl Process {
    /// Opens its memory for writing.
    pub fn memory_writer(&self) -> io::Result<MemoryWriter> {
        File::options().read(true).write(true).open(self.proc_path("mem")).map(MemoryWriter)
    }
}

impl MemoryWriter {
    /// The write passes over page protections, as a debugger's does. It is not atomic.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }

    /// Reads what may have to be written next, even if that faults its page in.
    pub fn read_faulting(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(buffer, address)
    }

    /// Whether the process has exited or runs another program.
    pub fn is_gone(&self) -> bool {
        // An address that is merely unmapped gives an error, not an empty read.
        matches!(self.0.read_at(&mut [0], 0), Ok(0))
    }
}
