//! Fake memory, for tests of states that a real process cannot be put in reliably.

use std::collections::BTreeMap;
use std::ops::Range;

use super::reader::{Page, TargetMemory};

/// The smallest page size of any supported machine, so that larger pages can be made of these.
const PAGE: u64 = 4096;

/// Memory in which every page is absent until it is written.
#[derive(Debug, Default)]
pub struct FakeMemory {
    /// The contents by page number. `None` is a page in swap.
    pages: BTreeMap<u64, Option<Vec<u8>>>,
}

impl FakeMemory {
    /// Stores `bytes`. The rest of a page that was not present becomes zero.
    pub fn write(&mut self, mut address: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let page = self.pages.entry(address / PAGE).or_default().get_or_insert_with(|| vec![0; PAGE as usize]);
            let rest = &mut page[(address % PAGE) as usize..];
            let count = rest.len().min(bytes.len());
            rest[..count].copy_from_slice(&bytes[..count]);
            address += count as u64;
            bytes = &bytes[count..];
        }
    }

    /// Puts every page that `range` touches out of reach.
    pub fn swap_out(&mut self, range: Range<u64>) {
        self.pages.extend((range.start / PAGE..range.end.div_ceil(PAGE)).map(|number| (number, None)));
    }
}

impl TargetMemory for FakeMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len() {
            let at = address.wrapping_add(done as u64);
            let Some(Some(page)) = self.pages.get(&(at / PAGE)) else { break };
            done += page.as_slice().read(at % PAGE, &mut buffer[done..]);
        }
        done
    }

    fn page(&self, address: u64) -> Page {
        match self.pages.get(&(address / PAGE)) {
            Some(Some(_)) => Page::Present,
            Some(None) => Page::OutOfReach,
            None => Page::Absent,
        }
    }
}
