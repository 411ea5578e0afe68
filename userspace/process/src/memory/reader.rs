//! The trait that every reader of a target's memory implements.

/// Where the contents of a page are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Page {
    /// It is in RAM, and in the target's page tables.
    Present,
    /// The target has no copy of its own: the page is unmapped, untouched, given back, or the same as in its file.
    Absent,
    /// It is in swap or is being moved, or the process is gone.
    OutOfReach,
}

/// The memory of a target. Reading it costs the target no memory.
pub trait TargetMemory {
    /// Fills the start of `buffer`, and returns how many bytes that is.
    ///
    /// An absent page of a mapped file is read from the file. Any other page that is not present ends the read.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize;

    /// The state of the page that holds `address`.
    fn page(&self, address: u64) -> Page;

    /// A quicker [`Self::read`] for pages that the caller has just seen to be present. They are not checked again.
    fn read_present(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.read(address, buffer)
    }

    /// Fills all of `buffer`, or gives `None`.
    fn read_exact(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        (self.read(address, buffer) == buffer.len()).then_some(())
    }
}

/// A copy of a structure, in which addresses are offsets.
impl TargetMemory for &[u8] {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let rest = usize::try_from(address).ok().and_then(|start| self.get(start..)).unwrap_or_default();
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        count
    }

    fn page(&self, address: u64) -> Page {
        if address < self.len() as u64 { Page::Present } else { Page::Absent }
    }
}
