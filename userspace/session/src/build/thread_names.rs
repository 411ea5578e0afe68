//! The threads of a process, by the ids that the process itself sees.

use std::sync::Arc;

use memsampler_facts::SECOND;
use memsampler_process::{Process, now};
use rustc_hash::FxHashMap;

/// A thread can be renamed, and its id reused.
const MAX_AGE: u64 = 10 * SECOND;
/// Past this, the threads that have ended are forgotten.
const MAX_KNOWN: usize = 1 << 14;

pub(crate) struct Thread {
    /// As memsampler sees it.
    pub(crate) tid: u32,
    pub(crate) name: String,
}

pub(crate) struct ThreadNames {
    process: Arc<Process>,
    known: FxHashMap<u32, Thread>,
    next_read: u64,
}

impl ThreadNames {
    pub(crate) fn new(process: Arc<Process>) -> Self {
        Self { process, known: FxHashMap::default(), next_read: 0 }
    }

    /// `None` for a thread that ended before it was seen.
    pub(crate) fn find(&mut self, own_tid: u32) -> Option<&Thread> {
        let started = now();
        let patience = if self.known.contains_key(&own_tid) { MAX_AGE } else { 0 };
        if started >= self.next_read + patience {
            let threads = self.process.threads().unwrap_or_default();
            let living: Vec<_> = threads.into_iter().filter_map(|tid| self.read(tid)).collect();
            // The events of a thread that has ended still come.
            if self.known.len() > MAX_KNOWN {
                self.known.clear();
            }
            self.known.extend(living);
            // At most a two-hundredth of the time goes on this.
            self.next_read = now() + 200 * (now() - started);
        }
        self.known.get(&own_tid)
    }

    fn read(&self, tid: u32) -> Option<(u32, Thread)> {
        let own_tid = self.process.thread_status(tid).ok()?.own_tid;
        let name = self.process.read_proc(&format!("task/{tid}/comm")).ok()?;
        Some((own_tid, Thread { tid, name: name.trim_end_matches('\n').to_owned() }))
    }
}
