//! What the caller of a look gives, and how it follows and ends the work.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use memsampler_facts::contents::Sample;

/// What is known of a thread's registers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Thread {
    /// Its stack pointer.
    pub stack_pointer: Option<u64>,
    /// Its other registers, in any order.
    pub registers: Vec<u64>,
    /// Whether `registers` has all that are for general use.
    pub has_all_registers: bool,
}

/// Gives the id and all registers of each thread that it can read.
pub type ReadRegisters<'a> = &'a dyn Fn() -> Vec<(u32, Vec<u64>)>;

/// The inputs of a look, other than the target.
#[derive(Clone, Copy, Default)]
pub struct Request<'a> {
    /// The samples to add to the rows that hold their blocks.
    pub samples: &'a [Sample],
    /// The threads of a target that is not running.
    pub threads: &'a [Thread],
    /// Reads the registers of a running target. It is called only if some blocks seem lost.
    pub read_registers: Option<ReadRegisters<'a>>,
    /// Whether a target that is not running lacks memory that could hold pointers, as a truncated core does.
    pub is_partial: bool,
    /// The most memory to take. Whatever this says, the look leaves most of the free memory alone.
    pub max_bytes: Option<u64>,
    /// If the blocks that no root leads to have fewer bytes than this, they get an unknown root. That spares the thorough
    /// search which would show them to be lost.
    pub smallest_loss: u64,
    /// Whether to look for the fields in which containers count their entries.
    pub finds_counters: bool,
    /// When to stop reading, and give what there is.
    pub deadline: Option<Instant>,
    /// Lets another thread follow the look, and end it early.
    pub progress: Option<&'a Progress>,
}

impl Request<'_> {
    /// Counts `bytes` as read, and says whether the look must end.
    pub(crate) fn advance(&self, bytes: u64) -> bool {
        if let Some(progress) = self.progress {
            progress.done.fetch_add(bytes, Relaxed);
        }
        self.progress.is_some_and(Progress::is_stopped) || self.deadline.is_some_and(|end| Instant::now() >= end)
    }

    /// Says that about `bytes` more are to be read.
    pub(crate) fn expect(&self, bytes: u64) {
        if let Some(progress) = self.progress {
            progress.total.fetch_add(bytes, Relaxed);
        }
    }
}

/// How far a look has come.
#[derive(Debug, Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
    is_stopped: AtomicBool,
}

impl Progress {
    /// An estimate, from 0 to 1.
    pub fn fraction(&self) -> f64 {
        (self.done.load(Relaxed) as f64 / self.total.load(Relaxed).max(1) as f64).min(1.0)
    }

    /// Makes the look give what it has.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    /// Whether [`Self::stop`] was called.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Relaxed)
    }
}

/// Asks the request only once for each megabyte, since that reads the clock.
pub(crate) struct Pace<'a> {
    request: &'a Request<'a>,
    pending: u64,
    pub is_stopped: bool,
}

impl<'a> Pace<'a> {
    pub fn new(request: &'a Request<'a>) -> Self {
        Self { request, pending: 0, is_stopped: request.advance(0) }
    }

    /// Counts `bytes` as read, and says whether the look must end.
    #[inline]
    pub fn advance(&mut self, bytes: u64) -> bool {
        self.pending = self.pending.saturating_add(bytes);
        if self.pending >= 1 << 20 {
            self.is_stopped |= self.request.advance(std::mem::take(&mut self.pending));
        }
        self.is_stopped
    }
}
