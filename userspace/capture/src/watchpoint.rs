//! Takes the stacks of a few writes to one counter, with the processors' debug registers. The target is not changed.

use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, Weak};

use memsampler_process::lock;

use crate::perf::{PerfEvents, Source};
use crate::programs::{HAS_WATCHPOINTS, Programs};

/// A processor has four debug registers, and a debugger may want some.
const MAX_AT_ONCE: usize = 2;

/// A watched counter. Dropping this ends the watch.
pub struct Watchpoint {
    _events: Arc<PerfEvents>,
}

impl Watchpoint {
    /// Each processor traps this many writes, by any process, and then no more. That bounds the cost even if memsampler
    /// is stopped.
    pub const WRITES_PER_PROCESSOR: u32 = 64;
}

/// The watchpoints of all followed processes.
#[derive(Default)]
pub(crate) struct Watchpoints(Mutex<Vec<(u64, Weak<PerfEvents>)>>);

impl Watchpoints {
    /// Gives `None` if no debug register is to be had.
    pub(crate) fn open(&self, programs: &Programs, address: u64) -> Option<Watchpoint> {
        let mut open = lock(&self.0);
        open.retain(|(_, events)| events.strong_count() > 0);
        // Forked workers have their counters at one address, and each write must be reported only once.
        let shared = open.iter().find(|(known, _)| *known == address).and_then(|(_, events)| events.upgrade());
        let events = match shared {
            Some(events) => events,
            None if HAS_WATCHPOINTS && open.len() < MAX_AT_ONCE => {
                let program = programs.skeleton.progs.counter_written.as_fd();
                let events = Arc::new(PerfEvents::open(Source::Writes(address), program).ok()?);
                open.push((address, Arc::downgrade(&events)));
                events
            }
            None => return None,
        };
        events.enable_for(Watchpoint::WRITES_PER_PROCESSOR as i32);
        Some(Watchpoint { _events: events })
    }
}
