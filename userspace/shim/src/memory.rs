//! The target's memory.

use std::io;

use bytemuck::Pod;
use memsampler_process::{LiveMemory, MemoryWriter, Page, Process, TargetMemory, page_size};

/// What a failed access to memory that was there before means.
pub(crate) const GONE: &str = "the process has ended or runs another program now";

/// Typed reads and writes in one address space.
pub(crate) struct Memory {
    reader: LiveMemory,
    writer: MemoryWriter,
}

impl Memory {
    pub fn open(process: &Process) -> io::Result<Self> {
        let writer = process.memory_writer()?;
        Ok(Self { reader: process.memory()?, writer })
    }

    /// Whether the process has exited or run another program. This asks the writer, which was opened first, and so also
    /// notices an exec between the two opens.
    pub fn is_gone(&self) -> bool {
        self.writer.is_gone()
    }

    /// Whether the process has no copy of the page at `address`, and so has never written to it.
    pub fn is_untouched(&self, address: u64) -> bool {
        self.reader.page(address) == Page::Absent
    }

    pub fn read<T: Pod>(&self, address: u64) -> io::Result<T> {
        let mut value = T::zeroed();
        self.fill(address, bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    /// The caller bounds `count`.
    pub fn read_array<T: Pod>(&self, address: u64, count: usize) -> io::Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        self.fill(address, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// The libraries' symbols and relocations, which are nearly all that is read, come from their files if absent.
    ///
    /// A page that cannot be had in that way is faulted in. It may hold an import that has to be redirected or
    /// restored, and to pass over one would lose frees.
    fn fill(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut done = self.reader.read(address, buffer);
        while done < buffer.len() {
            let at = address.wrapping_add(done as u64);
            let page_end = buffer.len().min(done + (page_size() - at % page_size()) as usize);
            self.writer.read_faulting(at, &mut buffer[done..page_end])?;
            done = page_end + self.reader.read(address.wrapping_add(page_end as u64), &mut buffer[page_end..]);
        }
        Ok(())
    }

    /// Whether the C string at `address` is `text`.
    pub fn holds_string(&self, address: u64, text: &str) -> bool {
        self.read_array(address, text.len() + 1).is_ok_and(|bytes| bytes.strip_suffix(&[0]) == Some(text.as_bytes()))
    }

    pub fn write<T: Pod>(&self, address: u64, values: &[T]) -> io::Result<()> {
        self.writer.write(address, bytemuck::cast_slice(values))
    }
}
