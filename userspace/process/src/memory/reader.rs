//! The trait that every reader of a target's memory implements.

use memsampler_facts::Fingerprint;

/// The smallest page size of any supported machine.
const SMALLEST_PAGE: u64 = 4096;

/// Where the contents of a page are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Page {
    /// It is in RAM, and in the target's page tables.
    Present,
    /// The target has no copy of its own: the page is unmapped, untouched, given back, or the same as in its file.
    Absent,
    /// It is in swap or is being moved, or the process is gone, or a core file lacks it.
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

    /// Fills all of `buffer`, with zeros for the pages that cannot be read. That is right for untouched memory.
    /// Returns how many of the zeros stand for bytes that are [`Page::OutOfReach`], and so unknown.
    fn read_sparse(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        let mut unknown = 0;
        while done < buffer.len() {
            done += self.read(address.wrapping_add(done as u64), &mut buffer[done..]);
            let at = address.wrapping_add(done as u64);
            let length = (buffer.len() - done).min((SMALLEST_PAGE - at % SMALLEST_PAGE) as usize);
            buffer[done..done + length].fill(0);
            if length > 0 && self.page(at) != Page::Absent {
                unknown += length;
            }
            done += length;
        }
        unknown
    }

    /// What the block at `address` looks like.
    fn fingerprint(&self, address: u64) -> Fingerprint {
        let mut bytes = [0; Fingerprint::BYTES];
        self.read_sparse(address, &mut bytes);
        Fingerprint::of(&bytes)
    }

    /// The byte at `address`.
    fn u8_at(&self, address: u64) -> Option<u8> {
        array(self, address).map(u8::from_ne_bytes)
    }

    /// The 16-bit number at `address`.
    fn u16_at(&self, address: u64) -> Option<u16> {
        array(self, address).map(u16::from_ne_bytes)
    }

    /// The 32-bit number at `address`.
    fn u32_at(&self, address: u64) -> Option<u32> {
        array(self, address).map(u32::from_ne_bytes)
    }

    /// The 64-bit number at `address`.
    fn u64_at(&self, address: u64) -> Option<u64> {
        array(self, address).map(u64::from_ne_bytes)
    }

    /// The pointer at `offset` in the structure at `base`, unless it is null.
    fn pointer_at(&self, base: u64, offset: u64) -> Option<u64> {
        self.u64_at(base.checked_add(offset)?).filter(|&pointer| pointer != 0)
    }

    /// The bytes at `address` up to a zero, if there is one within `limit` bytes.
    fn c_string_at(&self, address: u64, limit: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; limit];
        let count = self.read(address, &mut bytes);
        let length = bytes[..count].iter().position(|&byte| byte == 0)?;
        bytes.truncate(length);
        Some(bytes)
    }
}

fn array<const N: usize>(memory: &(impl TargetMemory + ?Sized), address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    memory.read_exact(address, &mut bytes).map(|()| bytes)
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
