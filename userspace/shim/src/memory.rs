//! The target's memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytemuck::Pod;
use memsampler_process::Process;

/// What a failed access to memory that was there before means.
pub(crate) const GONE: &str = "the process has ended or runs another program now";

/// One address space. After an exec or an exit every access fails, so a write can never reach another program.
///
/// Writes pass over page protections, as a debugger's do. They are not atomic.
pub(crate) struct Memory(File);

impl Memory {
    pub fn open(process: &Process) -> io::Result<Self> {
        File::options().read(true).write(true).open(process.proc_path("mem")).map(Self)
    }

    /// An address that is merely unmapped gives an error, not an empty read.
    pub fn is_gone(&self) -> bool {
        matches!(self.0.read_at(&mut [0], 0), Ok(0))
    }

    pub fn read<T: Pod>(&self, address: u64) -> io::Result<T> {
        let mut value = T::zeroed();
        self.0.read_exact_at(bytemuck::bytes_of_mut(&mut value), address)?;
        Ok(value)
    }

    /// The caller bounds `count`.
    pub fn read_array<T: Pod>(&self, address: u64, count: usize) -> io::Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        self.0.read_exact_at(bytemuck::cast_slice_mut(&mut values), address)?;
        Ok(values)
    }

    /// Whether the C string at `address` is `text`.
    pub fn holds_string(&self, address: u64, text: &str) -> bool {
        self.read_array(address, text.len() + 1).is_ok_and(|bytes| bytes.strip_suffix(&[0]) == Some(text.as_bytes()))
    }

    pub fn write<T: Pod>(&self, address: u64, values: &[T]) -> io::Result<()> {
        self.0.write_all_at(bytemuck::cast_slice(values), address)
    }
}
