//! Whether a block's headers prove that it has been freed.

use memsampler_process::{Page, TargetMemory};

use super::chunk::{ALIGNMENT, HEADER, Header};
use crate::heaps::inspector::BlockState;
use crate::heaps::memory::ADDRESS_LIMIT;

/// The state of the block at `address`, which malloc once returned for `size` bytes.
///
/// Each proof rests on something that never changes while a block lives, so no race can make a live one `Freed`.
pub(super) fn state(memory: &dyn TargetMemory, address: u64, size: u64) -> BlockState {
    // arm64 may keep a tag in the top byte.
    let chunk = (address % ADDRESS_LIMIT).checked_sub(HEADER).filter(|chunk| chunk.is_multiple_of(ALIGNMENT));
    let Some(chunk) = chunk else { return BlockState::Unknown };
    match looks_live(memory, chunk, size) {
        Ok(true) => BlockState::MaybeLive,
        // malloc wrote the headers on both sides of a live block, so their pages are in RAM or in swap.
        Ok(false) | Err(Page::Absent) => BlockState::Freed,
        Err(_) => BlockState::Unknown,
    }
}

fn looks_live(memory: &dyn TargetMemory, chunk: u64, size: u64) -> Result<bool, Page> {
    let header = read_header(memory, chunk)?;
    // A chunk may be much larger than what was asked for, but never smaller. It also uses a word of the next.
    let fits = header.size().saturating_sub(8) >= size;
    Ok(fits
        && (header.is_mapped()
            || (header.is_in_arena() && !read_header(memory, chunk + header.size())?.follows_free())))
}

/// The error is the state of the page that could not be read.
fn read_header(memory: &dyn TargetMemory, at: u64) -> Result<Header, Page> {
    let mut words = [[0; 8]; 2];
    match memory.page(at) {
        Page::Present if memory.read_present(at, words.as_flattened_mut()) == HEADER as usize => {
            Ok(Header::new(words.map(u64::from_ne_bytes)))
        }
        page => Err(page),
    }
}
