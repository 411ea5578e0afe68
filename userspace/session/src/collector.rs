//! The thread that empties the ring. It unwinds each stack in place, so raw stack bytes go no further.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Duration;

use anyhow::Result;
use memsampler_capture::{Caller, Capture, Event, EventKind, Reader, ThreadReader};
use memsampler_facts::Change;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::{Process, now};
use memsampler_runtimes::jvm::hotspot::JavaFrames;
use memsampler_unwind::{Image, RawStack, Unwinder};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::finalizer::{FinalizerWatch, Look};
use crate::inbox::Message;
use crate::member::MemberId;

/// A batch is sent when it is this old or this large.
const BATCH_PERIOD: u64 = 20 * memsampler_facts::MILLISECOND;
const BATCH_EVENTS: usize = 512;
/// A hot loop sends the same few stacks, and sharing them keeps the queue small.
const MAX_SHARED_STACKS: usize = 1024;

pub(crate) const COLLECTOR_FAILED: &str = "the thread that reads the kernel's events has failed; please report this";

/// A [`Caller`] whose stack has been walked.
pub(crate) struct Unwound {
    pub(crate) tid: u32,
    pub(crate) own_tid: u32,
    pub(crate) thread_name: [u8; 16],
    pub(crate) function: &'static str,
    pub(crate) bytes: u64,
    pub(crate) stack: Option<Arc<RawStack>>,
    pub(crate) kernel_frames: Vec<u64>,
}

/// The news of one process.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) images: Vec<Arc<Image>>,
    pub(crate) changes: Vec<(u64, Change, Option<Unwound>)>,
    pub(crate) looks: Vec<Look>,
    /// The names of the frames that a runtime stepped over itself.
    pub(crate) facts: Vec<RuntimeFact>,
    /// Whether a file that may hold an allocator was mapped, perhaps not for the first time.
    pub(crate) has_library: bool,
}

/// How promptly to work when little happens.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub(crate) idle_wait: Duration,
    /// Between looks at a finalizer thread, if there are any.
    pub(crate) finalizer_period: Option<u64>,
}

enum Order {
    Add(MemberId, Arc<Process>, Box<Unwinder>),
    Remove(u32),
    Stop,
}

#[derive(Clone)]
pub(crate) struct Collector(Sender<Order>);

impl Collector {
    pub(crate) fn start(capture: Arc<Capture>, pace: Pace, output: SyncSender<Message>) -> Result<Self> {
        let (sender, orders) = mpsc::channel();
        let (started, outcome) = mpsc::channel();
        std::thread::Builder::new().name("collector".into()).spawn(move || {
            let (walkers, reader) = Default::default();
            let state = RefCell::new(State { orders, pace, walkers, reader, events: 0, latest: 0, is_stopped: false });
            match capture.reader(|event| state.borrow_mut().add(event)) {
                Ok(reader) => {
                    let _ = started.send(Ok(()));
                    collect(&capture, &reader, &state, &output);
                }
                Err(error) => drop(started.send(Err(error))),
            }
        })?;
        outcome.recv()??;
        Ok(Self(sender))
    }

    /// It must come before the process's first event. The process's code is opened here and now, since a short command
    /// can be gone before the thread next wakes.
    pub(crate) fn add(&self, id: MemberId, process: Arc<Process>) {
        let unwinder = Box::new(Unwinder::new(process.clone(), memsampler_shim::is_shim));
        let _ = self.0.send(Order::Add(id, process, unwinder));
    }

    pub(crate) fn remove(&self, pid: u32) {
        let _ = self.0.send(Order::Remove(pid));
    }

    /// The thread empties the ring once more, and then closes the inbox.
    pub(crate) fn stop(&self) {
        let _ = self.0.send(Order::Stop);
    }
}

fn collect(capture: &Capture, reader: &Reader<'_>, state: &RefCell<State>, output: &SyncSender<Message>) {
    /// Says so on every way out, a panic in a parser included, since the session waits for it.
    struct Farewell<'a>(&'a SyncSender<Message>);
    impl Drop for Farewell<'_> {
        fn drop(&mut self) {
            let _ = self.0.send(Message::Closed);
        }
    }

    let _farewell = Farewell(output);
    memsampler_process::raise_priority();
    let mut sent = 0;
    loop {
        state.borrow_mut().take_orders();
        let is_last = state.borrow().is_stopped;
        let before = now();
        let is_empty = reader.read();
        let is_over = is_empty && is_last;
        let mut state = state.borrow_mut();
        if is_over || before >= sent + BATCH_PERIOD || state.events >= BATCH_EVENTS {
            let complete_until = if is_empty { before } else { state.latest };
            sent = before;
            if capture.are_mappings_sampled() {
                state.recheck_code();
            }
            if output.send(Message::Batches(state.take_batches(), complete_until)).is_err() || is_over {
                return;
            }
        }
        if is_empty {
            reader.wait(state.pace.idle_wait);
        }
    }
}

struct State {
    orders: Receiver<Order>,
    pace: Pace,
    walkers: FxHashMap<u32, Walker>,
    reader: Option<ThreadReader>,
    /// The number of events since the last batches, and the time of the latest.
    events: usize,
    latest: u64,
    is_stopped: bool,
}

impl State {
    fn take_orders(&mut self) {
        for order in self.orders.try_iter() {
            match order {
                Order::Add(id, process, unwinder) => {
                    let pid = process.pid();
                    let period = self.pace.finalizer_period;
                    let finalizer = period.map(|period| FinalizerWatch::new(process.clone(), period));
                    let (batch, shared) = Default::default();
                    let java = JavaFrames::new(process);
                    let mut walker = Walker { id, finalizer, unwinder: *unwinder, java, batch, shared };
                    walker.take_images();
                    self.walkers.insert(pid, walker);
                }
                Order::Remove(pid) => drop(self.walkers.remove(&pid)),
                Order::Stop => self.is_stopped = true,
            }
        }
    }

    fn add(&mut self, event: Event<'_>) {
        self.events = self.events + 1;
        self.latest = event.time;
        if !self.walkers.contains_key(&event.pid) {
            self.take_orders();
        }
        if let Some(walker) = self.walkers.get_mut(&event.pid) {
            walker.add(event);
        }
    }

    /// Only the processes that have sent events, so that the quiet ones of a fleet cost nothing.
    fn recheck_code(&mut self) {
        let active = self.walkers.values_mut().filter(|walker| !walker.batch.changes.is_empty());
        active.for_each(|walker| walker.unwinder.recheck_code());
    }

    fn take_batches(&mut self) -> Vec<(MemberId, Batch)> {
        self.events = 0;
        let time = now();
        self.walkers
            .values_mut()
            .filter_map(|walker| Some((walker.id, walker.take_batch(time, &mut self.reader)?)))
            .collect()
    }
}

/// Walks the stacks of one process.
struct Walker {
    id: MemberId,
    finalizer: Option<FinalizerWatch>,
    unwinder: Unwinder,
    java: JavaFrames,
    batch: Batch,
    shared: FxHashSet<Arc<RawStack>>,
}

impl Walker {
    fn take_batch(&mut self, time: u64, reader: &mut Option<ThreadReader>) -> Option<Batch> {
        let look = self.finalizer.as_mut().and_then(|watch| watch.look_if_due(time, &mut self.unwinder, reader));
        self.take_images();
        let facts = self.java.take_facts();
        let Batch { images, changes, has_library, .. } = &self.batch;
        let has_news = look.is_some() || *has_library || !images.is_empty() || !changes.is_empty();
        has_news.then(|| Batch { looks: look.into_iter().collect(), facts, ..std::mem::take(&mut self.batch) })
    }

    fn take_images(&mut self) {
        for image in self.unwinder.take_new_images() {
            self.java.add_code_file(&image.mapping);
            self.batch.has_library |= memsampler_allocators::is_allocator(&image.mapping);
            self.batch.images.push(image);
        }
    }

    fn add(&mut self, event: Event<'_>) {
        match event.kind {
            EventKind::CodeFile(mapping) => {
                self.batch.has_library |= memsampler_allocators::is_allocator(&mapping);
                self.unwinder.add_code_file(mapping);
                self.take_images();
            }
            EventKind::Change(change, caller) => {
                let unwound = caller.map(|caller| self.unwind(&caller, event.time));
                self.unwinder.apply(&change);
                self.java.apply(&change);
                self.batch.changes.push((event.time, change, unwound));
            }
        }
    }

    fn unwind(&mut self, caller: &Caller<'_>, time: u64) -> Unwound {
        let stack = caller.stack.map(|copy| {
            let raw = self.unwinder.unwind_with(&copy, time, &mut self.java);
            self.shared.get(&raw).cloned().unwrap_or_else(|| {
                if self.shared.len() >= MAX_SHARED_STACKS {
                    self.shared.clear();
                }
                let raw = Arc::new(raw);
                self.shared.insert(raw.clone());
                raw
            })
        });
        let Caller { tid, own_tid, thread_name, function, bytes, .. } = *caller;
        Unwound { tid, own_tid, thread_name, function, bytes, stack, kernel_frames: caller.kernel_frames.to_vec() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};

    #[test]
    fn the_code_of_a_process_is_known_though_it_exits_before_the_thread_wakes() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        // Its echo shows that the exec is over.
        child.stdin.as_mut().unwrap().write_all(b"x").unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let process = Arc::new(Process::open(child.id()).unwrap());
        let program = std::fs::read_link(process.proc_path("exe")).unwrap();

        let (sender, orders) = mpsc::channel();
        let pace = Pace { idle_wait: Duration::ZERO, finalizer_period: None };
        Collector(sender).add(MemberId::default(), process);
        child.wait().unwrap();

        let (walkers, reader) = Default::default();
        let mut state = State { orders, pace, walkers, reader, events: 0, latest: 0, is_stopped: false };
        state.take_orders();
        let images = state.take_batches().into_iter().flat_map(|(_, batch)| batch.images);
        assert!(images.into_iter().any(|image| program.to_str() == Some(&image.mapping.name)));
    }
}
