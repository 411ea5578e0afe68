//! Reads the target's memory without faulting anything in, and within a limit on the total cost.

use std::cell::Cell;

use memsampler_facts::AddrRange;
use memsampler_process::{Mapping, Page, TargetMemory, TargetView};

use super::ranges;

/// This is above every user address, and low enough that an address plus a size never overflows.
pub(crate) const ADDRESS_LIMIT: u64 = 1 << 56;
/// Cost is counted in system calls, and copying this many bytes costs about as much as one more.
pub(crate) const BYTES_PER_CALL: u64 = 4096;
/// One reading of the heap may cost this much, plus [`MAX_PASSES`] over all resident memory.
const BASE_ALLOWANCE: u64 = 500_000;
const MAX_PASSES: u64 = 8;

/// The target's memory during one reading of its heap.
pub(crate) struct Memory<'target> {
    target: &'target dyn TargetMemory,
    pub(crate) mappings: &'target [Mapping],
    pub(crate) resident: &'target [AddrRange],
    pub(crate) page_size: u64,
    spent: Cell<u64>,
    allowance: u64,
}

impl<'target> Memory<'target> {
    pub(crate) fn new(target: &TargetView<'target>) -> Self {
        let TargetView { memory: target, mappings, resident, page_size, .. } = *target;
        let allowance = BASE_ALLOWANCE + MAX_PASSES * (ranges::total(resident) / BYTES_PER_CALL);
        Self { target, mappings, resident, page_size, spent: Cell::new(0), allowance }
    }

    /// Memory of which nothing is known beforehand, so that each read first asks whether its page is present.
    pub(crate) fn without_mappings(target: &'target dyn TargetMemory) -> Self {
        Self { target, mappings: &[], resident: &[], page_size: 4096, spent: Cell::new(0), allowance: BASE_ALLOWANCE }
    }

    pub(crate) fn is_swapped_out(&self, address: u64) -> bool {
        self.target.page(address) == Page::OutOfReach
    }

    /// The name of the file whose data, or whose zero-filled data after that, holds `address`.
    pub(crate) fn file_with_variable(&self, address: u64) -> Option<String> {
        let mut mapping = self.mapping_at(address)?;
        if mapping.is_anonymous() {
            mapping = self.mapping_at(mapping.start.checked_sub(1)?)?;
        }
        (mapping.is_private_file() && mapping.writable).then(|| mapping.file_name().to_owned())
    }

    /// The cost of all reads so far.
    pub(crate) fn spent(&self) -> u64 {
        self.spent.get()
    }

    /// Whether every further read will fail.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.spent() > self.allowance
    }

    fn charge(&self, bytes: u64) -> Option<()> {
        self.spent.set(self.spent() + 1 + bytes / BYTES_PER_CALL);
        (!self.is_exhausted()).then_some(())
    }

    pub(crate) fn page_floor(&self, address: u64) -> u64 {
        address & !(self.page_size - 1)
    }

    /// The pages that `range` touches.
    pub(crate) fn whole_pages(&self, range: &AddrRange) -> AddrRange {
        self.page_floor(range.start)..range.end.next_multiple_of(self.page_size)
    }

    pub(crate) fn was_resident(&self, address: u64) -> bool {
        ranges::containing(self.resident, address).is_some()
    }

    pub(crate) fn resident_bytes(&self, bounds: &[AddrRange]) -> u64 {
        let runs = bounds.iter().flat_map(|bounds| ranges::within(self.resident, bounds.clone()));
        runs.map(|run| ranges::length(&run)).sum()
    }

    /// The addresses of the resident pages in `bounds`.
    pub(crate) fn resident_pages(&self, bounds: AddrRange) -> impl Iterator<Item = u64> {
        ranges::within(self.resident, bounds).flat_map(|run| run.step_by(self.page_size as usize))
    }

    pub(crate) fn mapping_at(&self, address: u64) -> Option<&'target Mapping> {
        let index = self.mappings.partition_point(|mapping| mapping.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.contains(address))
    }

    /// The memory that malloc could have got from the kernel, with neighbouring mappings joined.
    pub(crate) fn anonymous(&self) -> Vec<AddrRange> {
        ranges::merged(self.mappings.iter().filter(|mapping| may_be_heap(mapping)).map(|at| at.start..at.end).collect())
    }

    /// A range around `address` that can be read without a fault.
    pub(crate) fn readable_around(&self, address: u64) -> Option<AddrRange> {
        let mapping = self.mapping_at(address);
        // A stray pointer could lead into a device's registers.
        if address >= ADDRESS_LIMIT || mapping.is_some_and(|mapping| mapping.shared) {
            return None;
        }
        if let Some((run, mapping)) = ranges::containing(self.resident, address).zip(mapping) {
            return Some(run.start.max(mapping.start)..run.end.min(mapping.end));
        }
        // A busy heap has put headers in new pages since the runs were listed.
        self.charge(0)?;
        (self.target.page(address) == Page::Present).then(|| self.whole_pages(&(address..address + 1)))
    }

    /// Copies from a range that [`Self::readable_around`] gave.
    pub(crate) fn copy(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.charge(buffer.len() as u64)?;
        (self.target.read_present(address, buffer) == buffer.len()).then_some(())
    }

    pub(crate) fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let end = address.checked_add(buffer.len() as u64)?;
        let mut checked = address;
        while checked < end {
            checked = self.readable_around(checked)?.end;
        }
        self.copy(address, buffer)
    }

    /// As [`Self::read`], with zeros for the pages that were never touched.
    pub(crate) fn read_sparse(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let end = address.checked_add(buffer.len() as u64).filter(|&end| end < ADDRESS_LIMIT)?;
        let later = &self.mappings[self.mappings.partition_point(|mapping| mapping.end <= address)..];
        if later.iter().take_while(|mapping| mapping.start < end).any(|mapping| mapping.shared) {
            return None;
        }
        self.charge(buffer.len() as u64)?;
        (self.target.read_sparse(address, buffer) == 0).then_some(())
    }

    pub(crate) fn words<const COUNT: usize>(&self, address: u64) -> Option<[u64; COUNT]> {
        let mut words = [[0; 8]; COUNT];
        self.read(address, words.as_flattened_mut())?;
        Some(words.map(u64::from_ne_bytes))
    }
}

pub(crate) fn may_be_heap(mapping: &Mapping) -> bool {
    let name = &mapping.name;
    mapping.is_anonymous() && !mapping.shared && (name.is_empty() || name == "[heap]" || name.starts_with("[anon:"))
}
