//! The main interpreter's state, found by the pointers that its parts have to each other.

use memsampler_process::{CachedMemory, TargetMemory};

use crate::api::words::{sparse_words, words_at};

/// `_PyRuntime` has its list of interpreters within this many words.
const RUNTIME_WORDS: u64 = 256;
/// An interpreter has its list of threads and the collector's state within this many.
const INTERPRETER_WORDS: u64 = 1200;
const MAX_THREADS: usize = 10_000;
/// The collector keeps a pointer to its first generation. These are the bytes from that generation to the pointer and
/// to the statistics, up to Python 3.13 and in 3.14. The incremental collector of early 3.14 has no such pointer.
const COLLECTOR_LAYOUTS: [(u64, u64); 2] = [(72, 104), (232, 96)];

pub(super) struct Interpreter {
    address: u64,
    /// The field that holds the newest thread.
    threads: u64,
    /// The statistics of the collector's three generations, unless it is of another kind.
    statistics: Option<u64>,
}

/// What the cycle collector has done.
pub(super) struct Collections {
    pub all: u64,
    pub full: u64,
}

impl Interpreter {
    /// `runtime` is the address of `_PyRuntime`.
    pub fn find(memory: &dyn TargetMemory, runtime: u64) -> Option<Self> {
        let memory = &CachedMemory::new(memory, 16 << 20);
        sparse_words(memory, runtime, RUNTIME_WORDS).into_iter().find_map(|address| Self::at(memory, address))
    }

    fn at(memory: &dyn TargetMemory, address: u64) -> Option<Self> {
        words_at::<1>(memory, address)?;
        let words = sparse_words(memory, address, INTERPRETER_WORDS);
        let fields = || (address..).step_by(8).zip(&words);
        // A thread's state starts with the previous one, the next one, and its interpreter.
        let is_first_thread =
            |state| words_at(memory, state).is_some_and(|[previous, _, owner]| previous == 0 && owner == address);
        let (threads, _) = fields().find(|&(_, &state)| is_first_thread(state))?;
        let statistics = fields().find_map(|(field, &word)| {
            let (_, offset) = COLLECTOR_LAYOUTS.into_iter().find(|&(distance, _)| word == field - distance)?;
            Some(word + offset)
        });
        Some(Self { address, threads, statistics })
    }

    /// The addresses of the threads' states.
    pub fn threads(&self, memory: &dyn TargetMemory) -> Vec<u64> {
        let states = std::iter::successors(memory.pointer_at(self.threads, 0), |&state| memory.pointer_at(state, 8));
        states.take_while(|&state| memory.pointer_at(state, 16) == Some(self.address)).take(MAX_THREADS).collect()
    }

    pub fn collections(&self, memory: &dyn TargetMemory) -> Option<Collections> {
        // Each generation has three figures, of which the first is its number of collections.
        let [young, _, _, middle, _, _, full] = words_at(memory, self.statistics?)?;
        let are_counts = [young, middle, full].iter().all(|&count| count < 1 << 40);
        are_counts.then(|| Collections { all: young + middle + full, full })
    }
}
