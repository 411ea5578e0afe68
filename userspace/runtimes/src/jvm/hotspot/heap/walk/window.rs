//! A copy of one piece of the heap.

use memsampler_process::{Page, TargetMemory};

/// The target's memory, of which one piece was copied. An untouched page reads as zeros.
pub(super) struct Window<'a> {
    memory: &'a dyn TargetMemory,
    start: u64,
    bytes: Vec<u8>,
}

impl<'a> Window<'a> {
    pub fn copy(memory: &'a dyn TargetMemory, start: u64, length: u64) -> Self {
        let mut bytes = vec![0; length as usize];
        memory.read_sparse(start, &mut bytes);
        Self { memory, start, bytes }
    }
}

impl TargetMemory for Window<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let copied = self.bytes.get(address.wrapping_sub(self.start) as usize..);
        match copied.and_then(|copied| copied.get(..buffer.len())) {
            Some(copied) => {
                buffer.copy_from_slice(copied);
                buffer.len()
            }
            None => self.memory.read(address, buffer),
        }
    }

    fn page(&self, address: u64) -> Page {
        self.memory.page(address)
    }
}
