//! Whether a block's headers prove that it has been freed.

use std::io;

use memsampler_process::{LiveMemory, Page, Process, TargetMemory};

use super::chunk::{ALIGNMENT, HEADER, Header};
use super::memory::ADDRESS_LIMIT;

/// What has become of a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockState {
    /// It is certainly gone.
    Freed,
    /// It looks in use. So does one in a thread's cache or a fastbin, or one whose place another has taken.
    MaybeLive,
    /// Its headers are swapped out, or the process is gone.
    Unknown,
}

/// Checks blocks of one process, without faulting anything in. Open a new one after an exec.
#[derive(Debug)]
pub struct BlockProbe {
    memory: LiveMemory,
}

impl BlockProbe {
    /// Opens the process's memory.
    pub fn open(process: &Process) -> io::Result<Self> {
        Ok(Self { memory: process.memory()? })
    }

    /// The state of the block at `address`, which glibc's malloc once returned for `size` bytes.
    ///
    /// Each proof rests on something that never changes while a block lives, so no race can make a live one `Freed`.
    pub fn state(&self, address: u64, size: u64) -> BlockState {
        // arm64 may keep a tag in the top byte.
        let chunk = (address % ADDRESS_LIMIT).checked_sub(HEADER).filter(|chunk| chunk.is_multiple_of(ALIGNMENT));
        chunk.map_or(BlockState::Unknown, |chunk| self.judge(chunk, size).unwrap_or_else(|state| state))
    }

    fn judge(&self, chunk: u64, size: u64) -> Result<BlockState, BlockState> {
        let header = self.header(chunk)?;
        // A chunk may be much larger than what was asked for, but never smaller. It also uses a word of the next.
        let fits = header.size().saturating_sub(8) >= size;
        let looks_live = fits
            && (header.is_mapped() || (header.is_in_arena() && !self.header(chunk + header.size())?.follows_free()));
        Ok(if looks_live { BlockState::MaybeLive } else { BlockState::Freed })
    }

    fn header(&self, at: u64) -> Result<Header, BlockState> {
        let mut words = [[0; 8]; 2];
        match self.memory.page(at) {
            Page::Present if self.memory.read_present(at, words.as_flattened_mut()) == HEADER as usize => {
                Ok(Header::new(words.map(u64::from_ne_bytes)))
            }
            // malloc wrote the headers on both sides of a live block, so their pages are in RAM or in swap.
            Page::Absent => Err(BlockState::Freed),
            _ => Err(BlockState::Unknown),
        }
    }
}
