//! The thread that empties the ring. It unwinds each stack in place, so raw stack bytes go no further.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use anyhow::Result;
use memsampler_capture::{Caller, Capture, Event, EventKind, Reader};
use memsampler_facts::Change;
use memsampler_process::{Process, now};
use memsampler_unwind::{Image, RawStack, Unwinder};
use rustc_hash::FxHashSet;

use crate::finalizer::{FinalizerWatch, Look};
use crate::inbox::Message;

const IDLE_WAIT: Duration = Duration::from_millis(50);
/// A batch is sent when it is this old or this large.
const BATCH_PERIOD: u64 = 20 * memsampler_facts::MILLISECOND;
const BATCH_EVENTS: usize = 512;
/// A hot loop sends the same few stacks, and sharing them keeps the queue small.
const MAX_SHARED_STACKS: usize = 1024;

/// A [`Caller`] whose stack has been walked.
pub(crate) struct Unwound {
    pub(crate) tid: u32,
    pub(crate) thread_name: [u8; 16],
    pub(crate) function: &'static str,
    pub(crate) bytes: u64,
    pub(crate) stack: Option<Arc<RawStack>>,
    pub(crate) kernel_frames: Vec<u64>,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) images: Vec<Arc<Image>>,
    pub(crate) changes: Vec<(u64, Change, Option<Unwound>)>,
    pub(crate) looks: Vec<Look>,
    /// Whatever was in the ring at this time has been sent.
    pub(crate) complete_until: u64,
}

pub(crate) struct Collector {
    stop: Arc<AtomicBool>,
}

impl Collector {
    pub(crate) fn start(
        capture: Arc<Capture>,
        process: Arc<Process>,
        watches_finalizer: bool,
        output: SyncSender<Message>,
    ) -> Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let (stopped, (started, outcome)) = (stop.clone(), mpsc::channel());
        std::thread::Builder::new().name("collector".into()).spawn(move || {
            let state = RefCell::new(State {
                finalizer: watches_finalizer.then(|| FinalizerWatch::new(process.clone())),
                unwinder: Unwinder::new(process, memsampler_shim::is_shim),
                batch: Batch::default(),
                shared: Default::default(),
            });
            match capture.reader(|event| state.borrow_mut().add(event)) {
                Ok(reader) => {
                    let _ = started.send(Ok(()));
                    collect(&reader, &state, &output, &stopped);
                }
                Err(error) => drop(started.send(Err(error))),
            }
        })?;
        outcome.recv()??;
        Ok(Self { stop })
    }

    /// The thread empties the ring once more, and then closes the inbox.
    pub(crate) fn stop(&self) {
        self.stop.store(true, Ordering::Release);
    }
}

fn collect(reader: &Reader<'_>, state: &RefCell<State>, output: &SyncSender<Message>, stop: &AtomicBool) {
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
        let (is_last, before) = (stop.load(Ordering::Acquire), now());
        let is_empty = reader.read();
        let is_over = is_empty && is_last;
        if is_over || before >= sent + BATCH_PERIOD || state.borrow().batch.changes.len() >= BATCH_EVENTS {
            let mut batch = state.borrow_mut().take_batch();
            batch.complete_until = if is_empty { before } else { batch.changes.last().map_or(0, |change| change.0) };
            sent = before;
            if output.send(Message::Batch(batch)).is_err() || is_over {
                return;
            }
        }
        if is_empty {
            reader.wait(IDLE_WAIT);
        }
    }
}

struct State {
    finalizer: Option<FinalizerWatch>,
    unwinder: Unwinder,
    batch: Batch,
    shared: FxHashSet<Arc<RawStack>>,
}

impl State {
    fn take_batch(&mut self) -> Batch {
        let looks =
            self.finalizer.as_mut().and_then(|watch| watch.look_if_due(&mut self.unwinder)).into_iter().collect();
        Batch { looks, images: self.unwinder.take_new_images(), ..std::mem::take(&mut self.batch) }
    }

    fn add(&mut self, event: Event<'_>) {
        match event.kind {
            EventKind::CodeFile(mapping) => self.unwinder.add_code_file(mapping),
            EventKind::Change(change, caller) => {
                let unwound = caller.map(|caller| self.unwind(&caller, event.time));
                self.unwinder.apply(&change);
                self.batch.changes.push((event.time, change, unwound));
            }
        }
    }

    fn unwind(&mut self, caller: &Caller<'_>, time: u64) -> Unwound {
        let stack = caller.stack.map(|copy| {
            let raw = self.unwinder.unwind(&copy, time);
            self.shared.get(&raw).cloned().unwrap_or_else(|| {
                if self.shared.len() >= MAX_SHARED_STACKS {
                    self.shared.clear();
                }
                let raw = Arc::new(raw);
                self.shared.insert(raw.clone());
                raw
            })
        });
        let Caller { tid, thread_name, function, bytes, .. } = *caller;
        Unwound { tid, thread_name, function, bytes, stack, kernel_frames: caller.kernel_frames.to_vec() }
    }
}
