//! A table of `RUNTIME_FUNCTION`s, as Windows defines them. The runtime uses them on Linux too.

use memsampler_process::TargetMemory;

/// An entry has the function's start, on x86-64 its end, and the place of its unwind data.
const ENTRY_SIZE: u64 = if cfg!(target_arch = "x86_64") { 12 } else { 8 };

pub(super) struct FunctionTable {
    pub entries: u64,
    pub count: u32,
    /// The address from which the entries count.
    pub base: u64,
}

impl FunctionTable {
    fn field(&self, memory: &dyn TargetMemory, index: u32, offset: u64) -> Option<u64> {
        memory.u32_at(self.entries + u64::from(index) * ENTRY_SIZE + offset).map(u64::from)
    }

    pub fn start(&self, memory: &dyn TargetMemory, index: u32) -> Option<u64> {
        Some(self.base + self.field(memory, index, 0)?)
    }

    pub fn end(&self, memory: &dyn TargetMemory, index: u32) -> Option<u64> {
        let second = self.field(memory, index, 4)?;
        if cfg!(target_arch = "x86_64") {
            return Some(self.base + second);
        }
        // On arm64 the number of instructions is in the unwind data, which may be packed into the entry itself.
        let instructions = if second & 3 == 0 {
            u64::from(memory.u32_at(self.base + second)?) & 0x3_ffff
        } else {
            second >> 2 & 0x7ff
        };
        Some(self.start(memory, index)? + 4 * instructions)
    }

    /// The address after a function's unwind data, which in an image is where a method has its table for the GC. This
    /// knows x86-64 only.
    pub fn after_unwind_data(&self, memory: &dyn TargetMemory, index: u32) -> Option<u64> {
        cfg!(target_arch = "x86_64").then_some(())?;
        let start = self.base + self.field(memory, index, 8)?;
        // Four bytes of header are followed by codes of two bytes each, and by the place of a handler.
        let codes = u64::from(memory.u8_at(start + 2)?);
        Some(start + (4 + 2 * codes).next_multiple_of(4) + 4)
    }

    /// The number of the function that holds `address`.
    pub fn find(&self, memory: &dyn TargetMemory, address: u64) -> Option<u32> {
        let mut begun = 0;
        let mut limit = self.count;
        while begun < limit {
            let middle = begun + (limit - begun) / 2;
            if self.start(memory, middle)? <= address { begun = middle + 1 } else { limit = middle }
        }
        begun.checked_sub(1).filter(|&index| self.end(memory, index).is_some_and(|end| address < end))
    }
}
