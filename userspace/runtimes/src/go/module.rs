//! The runtime's description of the program, `moduledata` in `runtime/symtab.go`. A stripped program has it too.

use memsampler_disasm::Arch;
use memsampler_facts::AddrRange;
use memsampler_process::TargetMemory;

use super::function_table::{GoTable, MAGICS};
use crate::api::words::{is_address, sparse_words, words_at};

/// The linker sorts variables by size, and the runtime's are small. So they lie within this much of a section's start.
const SEARCHED_BYTES: u64 = 4 << 20;
const MAX_FUNCTION_BYTES: u64 = 4096;

pub(super) struct Module {
    functions: GoTable,
    /// The initialized variables without pointers.
    pub plain_data: AddrRange,
    /// The variables that can hold pointers into the heap: the initialized ones, and the zeroed ones.
    pub roots: [AddrRange; 2],
    /// The addresses of the bitmaps of their pointers, or 0.
    pub root_bitmaps: [u64; 2],
    /// The zeroed variables without such pointers.
    pub plain_zeros: AddrRange,
    /// The descriptions of types.
    pub types: AddrRange,
    extra_function_data: u64,
}

/// A copy of the start of a section of variables.
pub(super) struct Variables {
    start: u64,
    words: Vec<u64>,
}

impl Variables {
    fn read(memory: &dyn TargetMemory, range: &AddrRange) -> Self {
        let start = range.start.next_multiple_of(8);
        Self { start, words: sparse_words(memory, start, range.end.saturating_sub(start).min(SEARCHED_BYTES) / 8) }
    }

    /// Each run of `count` words, with its address.
    pub fn windows(&self, count: usize) -> impl Iterator<Item = (u64, &[u64])> {
        (self.start..).step_by(8).zip(self.words.windows(count))
    }
}

impl Module {
    /// Searches the program's writable `data`.
    pub fn find(memory: &dyn TargetMemory, data: &[AddrRange]) -> Option<Self> {
        // It starts with the address of the function table's header, and then the slice of names that follow that.
        let has_shape = |words: &[u64]| {
            is_address(words[0]) && (64..=128).contains(&words[1].wrapping_sub(words[0])) && words[2] == words[3]
        };
        data.iter().find_map(|range| {
            let variables = Variables::read(memory, range);
            let mut candidates = variables.windows(4).filter(|(_, words)| has_shape(words));
            candidates.find_map(|(address, _)| Self::read(memory, address))
        })
    }

    fn read(memory: &dyn TargetMemory, address: u64) -> Option<Self> {
        let words = words_at::<41>(memory, address)?;
        let functions = GoTable::parse(&|buffer, at| memory.read(at, buffer), words[0], Some(address))?;
        let range = |index: usize| {
            let range = words[index]..words[index + 1];
            (is_address(range.start) && is_address(range.end) && range.start <= range.end).then_some(range)
        };
        // Go 1.20 put the range of the coverage counters before the types.
        let types = if memory.u32_at(words[0])? == MAGICS[0] { 35 } else { 37 };
        let roots = [range(26)?, range(28)?];
        Some(Self {
            functions,
            root_bitmaps: find_root_bitmaps(memory, address, &roots).unwrap_or_default(),
            plain_data: range(24)?,
            roots,
            plain_zeros: range(30)?,
            types: range(types)?,
            extra_function_data: words[types + 3],
        })
    }

    /// Copies the sections that hold the runtime's state.
    pub fn zeroed_variables(&self, memory: &dyn TargetMemory) -> [Variables; 2] {
        [&self.roots[1], &self.plain_zeros].map(|range| Variables::read(memory, range))
    }

    /// The name of the function that holds `address`.
    pub fn function_name(&self, memory: &dyn TargetMemory, address: u64) -> Option<String> {
        self.functions.look_up(&|buffer, at| memory.read(at, buffer), address)
    }

    /// The function that the one at `address` wraps, or else that one itself.
    pub fn unwrapped(&self, memory: &dyn TargetMemory, address: u64) -> u64 {
        let read = |buffer: &mut [u8], at| memory.read(at, buffer);
        self.functions.wrapped(&read, address, self.extra_function_data).unwrap_or(address)
    }

    pub fn has_function(&self, memory: &dyn TargetMemory, function: &str) -> bool {
        self.functions.runtime_function(&|buffer, at| memory.read(at, buffer), function).is_some()
    }

    /// The addresses of the variables that one of the runtime's functions uses, in order.
    pub fn variables_used_by(&self, memory: &dyn TargetMemory, function: &str) -> Vec<u64> {
        let read = |buffer: &mut [u8], at| memory.read(at, buffer);
        let Some(range) = self.functions.runtime_function(&read, function) else { return Vec::new() };
        let mut code = vec![0; range.end.saturating_sub(range.start).min(MAX_FUNCTION_BYTES) as usize];
        let length = memory.read(range.start, &mut code);
        Arch::HOST.global_addresses(&code[..length], range.start)
    }
}

/// Each bitmap's address follows its number of bits, near the end of the module's description.
fn find_root_bitmaps(memory: &dyn TargetMemory, module: u64, roots: &[AddrRange; 2]) -> Option<[u64; 2]> {
    let bits = roots.clone().map(|range| ((range.end - range.start) / 8) as u32);
    let words = sparse_words(memory, module, 96);
    let found = words.windows(4).find(|words| [words[0] as u32, words[2] as u32] == bits)?;
    Some([found[1], found[3]])
}
