//! Events and spans from application code: finds a process's rings, and has a thread read them.

#[cfg(any(test, fuzzing))]
mod fuzz;
mod lane;
mod mapped;
mod reader;
mod records;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use memsampler_facts::AddrRange;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_facts::spans::RingUpdate;
use memsampler_process::{Mapping, now, thread_cpu_time};

use crate::api::clock::Clock;
use crate::api::poller::{LONGEST_SLEEP, Poller, Progress, TICK, Target};
#[cfg(fuzzing)]
pub use fuzz::fuzz;
use mapped::{MappedRing, Refusal};
use reader::Reader;

/// The most rings that are read in one process. Each copy of the span library has its own ring.
const MAX_RINGS: usize = 8;
const BUSY_PAUSE: Duration = Duration::from_millis(20);
/// The pause between reads of an idle ring when many processes are recorded. At 50,000 spans a second, a ring takes
/// five times this long to fill.
const QUIET_PAUSE: Duration = Duration::from_millis(200);
/// The reading thread pauses for this many times the CPU time that it has just used, so that a flood of spans takes
/// only a small share of a processor.
const PAUSE_PER_WORK: u64 = 8;

pub(crate) struct SpanPoller {
    target: Target,
    /// The inodes of the rings that are read, or were refused.
    known: Vec<u64>,
    /// Whether the next search is the first in a process that was already running. A ring that is found later was made
    /// during the recording, so the changes that it has missed count as lost.
    is_first_look: bool,
    next_look: Instant,
    /// The time between searches for new rings. The kernel side reports each new ring, so searching matters only when
    /// that event is lost.
    pause: Duration,
    /// The reading thread. Dropping the sender ends it, after one last read of each ring.
    thread: Option<(Sender<OpenRing>, JoinHandle<()>)>,
}

impl SpanPoller {
    pub fn new(target: Target) -> Self {
        let pause = if target.options.is_one_of_many { LONGEST_SLEEP } else { 10 * TICK };
        let is_first_look = !target.options.launched;
        Self { target, known: Vec::new(), is_first_look, next_look: Instant::now(), pause, thread: None }
    }

    fn look(&mut self) {
        let mappings = self.target.process.maps().unwrap_or_default();
        for mapping in mappings.iter().filter(|mapping| mapped::has_ring_name(mapping)) {
            if self.known.len() > MAX_RINGS || self.known.contains(&mapping.file.inode) {
                continue;
            }
            let problem = match MappedRing::open(&self.target.process, mapping) {
                Err(Refusal::NotYet) => {
                    self.pause = self.pause.min(TICK);
                    continue;
                }
                Err(Refusal::Parents) => None,
                Err(Refusal::Because(cause)) => Some(cause),
                Ok(_) if self.known.len() == MAX_RINGS => {
                    Some(format!("the process has over {MAX_RINGS} copies of the span library; share one"))
                }
                Ok(ring) => self.listen(ring, mapping).err().map(|error| format!("{error}; raise `ulimit -u`")),
            };
            self.known.push(mapping.file.inode);
            if let Some(cause) = problem {
                self.target.queue.push(RuntimeFact::Warning(format!("a ring of spans is not read: {cause}")));
            }
        }
        self.is_first_look = false;
    }

    fn listen(&mut self, ring: MappedRing, mapping: &Mapping) -> std::io::Result<()> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1);
        if self.thread.is_none() {
            let (sender, rings) = mpsc::channel();
            let target = self.target.clone();
            let thread = std::thread::Builder::new().name("spans".into()).spawn(move || run(&target, &rings))?;
            self.thread = Some((sender, thread));
        }
        self.target.queue.expect_spans();
        let reader = Reader::new(Clock::of(&self.target.process).lead(), !self.is_first_look);
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        let mut ring_reader = OpenRing { ring, reader, number, addresses: mapping.start..mapping.end };
        // The first read is on this thread, so that the process is already recording spans by the time that memsampler
        // says it is attached.
        ring_reader.read(&self.target, false);
        if let Some((sender, _)) = &self.thread {
            let _ = sender.send(ring_reader);
        }
        Ok(())
    }
}

impl Poller for SpanPoller {
    fn poll(&mut self, _is_named: bool) -> Progress {
        if Instant::now() >= self.next_look {
            self.look();
            self.next_look = Instant::now() + self.pause;
            self.pause = (2 * self.pause).min(LONGEST_SLEEP);
        }
        Progress { pause: self.next_look.saturating_duration_since(Instant::now()), ..Progress::IDLE }
    }

    fn look_again(&mut self) {
        self.next_look = Instant::now();
    }

    fn finish(&mut self, _is_named: bool) {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

struct OpenRing {
    ring: MappedRing,
    reader: Reader,
    number: u64,
    addresses: AddrRange,
}

impl OpenRing {
    /// Reads the ring into the queue. Returns true if the ring had new steps, or was skipped because the queue had no
    /// room.
    fn read(&mut self, target: &Target, is_last: bool) -> bool {
        self.reader.renew_lease(&self.ring, &now);
        // While the queue has no room, the ring drops what it cannot hold, and the next read counts that as lost.
        if !target.queue.can_take_spans() && !is_last && self.reader.has_looked() {
            return true;
        }
        let update = self.reader.look(&self.ring, &now);
        self.reader.take_warnings(&self.ring).for_each(|warning| target.queue.push(RuntimeFact::Warning(warning)));
        let is_busy = !update.steps.is_empty();
        let is_one_of_many = target.options.is_one_of_many;
        let update =
            RingUpdate { ring: self.number, addresses: self.addresses.clone(), is_last, is_one_of_many, ..update };
        target.queue.push(RuntimeFact::Spans(Box::new(update)));
        is_busy
    }
}

/// Reads the rings until the sender is dropped. This runs on its own thread, because samples wait for their spans, and
/// the pollers of other runtimes can block on the target for a long time.
fn run(target: &Target, new_rings: &Receiver<OpenRing>) {
    let quiet_pause = if target.options.is_one_of_many { QUIET_PAUSE } else { TICK };
    let mut rings = Vec::new();
    let mut pause = BUSY_PAUSE;
    loop {
        let message = new_rings.recv_timeout(pause);
        let is_last = matches!(message, Err(RecvTimeoutError::Disconnected));
        let before = thread_cpu_time();
        rings.extend(message.ok());
        let busy =
            rings.iter_mut().map(|ring_reader| ring_reader.read(target, is_last)).filter(|&is_busy| is_busy).count();
        if is_last {
            return;
        }
        let rest = Duration::from_nanos(PAUSE_PER_WORK * (thread_cpu_time() - before)).min(Duration::from_secs(1));
        pause = rest.max(if busy > 0 { BUSY_PAUSE } else { quiet_pause });
    }
}
