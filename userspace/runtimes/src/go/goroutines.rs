//! The list of all goroutines, `allgs` in `runtime/proc.go`, and their records, `g` in `runtime/runtime2.go`.

use memsampler_facts::AddrRange;
use memsampler_process::{CachedMemory, TargetMemory};

use super::heap::Slice;
use super::module::{Module, Variables};
use crate::api::words::{is_address, words_at};

const MAX_GOROUTINES: u64 = 16 << 20;
/// The words of a record that are read. Every release's is longer, and has the fields that are needed among these.
pub(super) const RECORD_WORDS: usize = 44;
/// The positions of the saved stack pointer, and of the record's pointer to itself.
const SAVED_SP: usize = 7;
const SELF: usize = 9;
/// The earliest position of the status. The goroutine's number follows it.
const FIRST_STATUS: usize = 17;
const RUNNING: u64 = 2;
/// Not yet set up, dead, and kept for a thread that C code may make.
const UNUSED: [u64; 3] = [0, 6, 11];
/// Set in the status while the collector scans the stack.
const BEING_SCANNED: u64 = 0x1000;

pub(super) struct Goroutines {
    /// The variables that hold the list. The collector keeps a second, older one during a cycle.
    lists: Vec<u64>,
    /// The positions of the status and of the first function, in words.
    status: usize,
    entry: usize,
}

/// A goroutine that has not ended.
pub(super) struct Goroutine {
    pub record: u64,
    pub stack: AddrRange,
    /// The part of `stack` that may hold its frames.
    pub frames: AddrRange,
    /// The function that it was started with.
    pub entry: u64,
    /// The return address of the `go` statement.
    pub created_at: u64,
}

impl Goroutines {
    pub fn find(memory: &dyn TargetMemory, module: &Module, sections: &[Variables]) -> Option<Self> {
        let memory = &CachedMemory::new(memory, 64 << 20);
        let mut lists = Vec::new();
        let mut positions = None;
        for (address, words) in sections.iter().flat_map(|section| section.windows(3)) {
            let first = Slice::parse(words, MAX_GOROUTINES).and_then(|list| memory.pointer_at(list.address, 0));
            if let Some(found) = first.and_then(|record| positions_in_main(memory, module, record)) {
                lists.push(address);
                positions = Some(found);
            }
        }
        positions.map(|(status, entry)| Self { lists, status, entry })
    }

    /// Calls `visit` with each goroutine. Returns how many records could not be read.
    pub fn for_each(&self, memory: &dyn TargetMemory, mut visit: impl FnMut(Goroutine)) -> Option<u64> {
        let lists = self.lists.iter().filter_map(|&address| Slice::read(memory, address, MAX_GOROUTINES));
        let list = lists.max_by_key(|list| list.length)?;
        let records = CachedMemory::new(memory, (1 << 20) + 8192 * list.length);
        let mut unread = 0;
        for record in list.words(memory) {
            match words_at::<RECORD_WORDS>(&records, record) {
                Some(words) if UNUSED.contains(&status_in(words[self.status])) => {}
                words => match words.and_then(|words| self.parse(record, &words)) {
                    Some(goroutine) => visit(goroutine),
                    None => unread += 1,
                },
            }
            if unread > 16 + list.length / 100 {
                return None;
            }
        }
        Some(unread)
    }

    fn parse(&self, record: u64, words: &[u64; RECORD_WORDS]) -> Option<Goroutine> {
        let stack = words[0]..words[1];
        let is_sound = is_address(stack.start) && is_address(stack.end) && !stack.is_empty();
        (is_sound && words[SELF] == record).then_some(())?;
        let is_saved = status_in(words[self.status]) != RUNNING && stack.contains(&words[SAVED_SP]);
        let lowest = if is_saved { words[SAVED_SP] & !7 } else { stack.start };
        Some(Goroutine {
            record,
            frames: lowest.max(stack.start)..stack.end,
            stack,
            entry: words[self.entry],
            created_at: words[self.entry - 2],
        })
    }
}

fn status_in(word: u64) -> u64 {
    word & u64::from(u32::MAX) & !BEING_SCANNED
}

/// The positions of the status and of the first function, if `record` is the main goroutine's. Its number is 1, and
/// it starts in `runtime.main`.
fn positions_in_main(memory: &dyn TargetMemory, module: &Module, record: u64) -> Option<(usize, usize)> {
    let words = words_at::<RECORD_WORDS>(memory, record).filter(|words| words[SELF] == record)?;
    let is_status = |&index: &usize| (1..=10).contains(&status_in(words[index])) && words[index + 1] == 1;
    let status = (FIRST_STATUS..FIRST_STATUS + 4).find(is_status)?;
    let is_main =
        |&index: &usize| module.function_name(memory, words[index]).is_some_and(|name| name == "runtime.main");
    Some((status, (status..RECORD_WORDS).find(is_main)?))
}
