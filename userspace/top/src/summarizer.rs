//! The thread that keeps the recording, sums it up and saves it.

use std::io;
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use memsampler_analysis::summary::{Inventory, Order, Summary};
use memsampler_analysis::{Query, ServiceView, View, printable};
use memsampler_facts::units;
use memsampler_process::{lock, thread_cpu_time};
use memsampler_recording::schema::Metric;
use memsampler_recording::{Chunk, Recording};

use crate::history::History;
use crate::save_buffer::SaveBuffer;

/// Unless a key asks for a summary, the next one waits this many times as long as the last took. That keeps summaries
/// under 1% of a core.
const PAUSE_FACTOR: u32 = 100;
/// The chunks of one second come together, and a summary waits this long for the last of them.
const DEBOUNCE: Duration = Duration::from_millis(10);
const MAX_CULPRITS: usize = 200;
const MAX_WARNINGS: usize = 64;

/// A function that writes a new file, or says in one line why it cannot.
pub type Save = fn(&Path, &[u8]) -> Result<(), String>;

/// What a live view leaves behind.
pub struct Outcome {
    /// The recording, with its older part in coarser steps.
    pub recording: Recording,
    /// The files that were saved.
    pub saved: Vec<String>,
}

/// What the screen wants to show.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct ViewOptions {
    /// `None` leaves the choice of the metric to the report.
    pub(crate) metric: Option<Metric>,
    pub(crate) order: Order,
    pub(crate) is_paused: bool,
    pub(crate) shows_contents: bool,
}

pub(crate) enum Request {
    Add(Box<Chunk>),
    Select(ViewOptions),
    Save(String),
    Finish,
}

/// The results that the screen has yet to pick up. The lock is held only to move one in or out.
#[derive(Default)]
pub(crate) struct Updates {
    pub(crate) summary: Option<(ViewOptions, Summary)>,
    pub(crate) saved: Option<Result<String, String>>,
    pub(crate) warnings: Vec<String>,
}

impl Updates {
    pub(crate) fn warn(&mut self, message: &str) {
        let message = printable(message).into_owned();
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&message) {
            self.warnings.push(message);
        }
    }
}

pub(crate) struct Summarizer {
    updates: Arc<Mutex<Updates>>,
    history: History,
    save_buffer: SaveBuffer,
    /// The recording as it was at the pause, so that every metric shows that moment.
    frozen: Option<Recording>,
    query: Query,
    options: ViewOptions,
    due: Option<Instant>,
    pause_until: Instant,
    save: Save,
    saved: Vec<String>,
}

pub(crate) fn summarize(recording: &Recording, query: &Query, options: ViewOptions) -> Option<Summary> {
    let query = Query { metric: options.metric, ..query.clone() };
    let service = ServiceView::of(recording, &query).ok()?;
    let view = service.as_ref().map_or_else(|| View::new(recording, &query), ServiceView::sum).ok()?;
    let summary = match &service {
        Some(service) => Summary::of_service(service, options.order, MAX_CULPRITS).ok()?,
        None => Summary::of(&view, options.order, MAX_CULPRITS),
    };
    Some(Summary { inventory: options.shows_contents.then(|| Inventory::of(&view)).flatten(), ..summary })
}

impl Summarizer {
    pub(crate) fn new(updates: Arc<Mutex<Updates>>, query: Query, save: Save) -> io::Result<Self> {
        Ok(Self {
            updates,
            history: History::default(),
            save_buffer: SaveBuffer::new()?,
            frozen: None,
            query,
            options: ViewOptions::default(),
            due: None,
            pause_until: Instant::now(),
            save,
            saved: Vec::new(),
        })
    }

    pub(crate) fn run(mut self, requests: &Receiver<Request>) -> Outcome {
        loop {
            let wait = self.due.map_or(Duration::from_secs(60), |due| due.saturating_duration_since(Instant::now()));
            match requests.recv_timeout(wait) {
                Ok(Request::Add(chunk)) => self.add(*chunk),
                Ok(Request::Select(options)) => self.select(options),
                Ok(Request::Save(path)) => self.save(&path),
                Err(RecvTimeoutError::Timeout) => self.refresh(),
                Ok(Request::Finish) | Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        Outcome { recording: self.history.recording, saved: self.saved }
    }

    fn add(&mut self, chunk: Chunk) {
        if matches!(chunk.inner(), Chunk::Interval(_)) && self.frozen.is_none() {
            self.due.get_or_insert(self.pause_until.max(Instant::now() + DEBOUNCE));
        }
        // Not when a recording ends, since all do so at the end, and the last report needs them.
        if matches!(&chunk, Chunk::Member(_, inner) if matches!(**inner, Chunk::Header(_))) {
            self.history.forget_oldest_exits();
        }
        let written = self.save_buffer.add(&chunk).err();
        for problem in written.as_deref().into_iter().chain(self.history.add(chunk).err()) {
            lock(&self.updates).warn(problem);
        }
    }

    fn select(&mut self, options: ViewOptions) {
        self.frozen = options.is_paused.then(|| self.frozen.take().unwrap_or_else(|| self.history.recording.clone()));
        self.options = options;
        self.due = Some(Instant::now());
    }

    fn refresh(&mut self) {
        if self.due.take().is_none() {
            return;
        }
        let before = thread_cpu_time();
        let recording = self.frozen.as_ref().unwrap_or(&self.history.recording);
        if let Some(summary) = summarize(recording, &self.query, self.options) {
            lock(&self.updates).summary = Some((self.options, summary));
        }
        self.pause_until = Instant::now() + Duration::from_nanos(thread_cpu_time() - before) * PAUSE_FACTOR;
    }

    fn save(&mut self, path: &str) {
        let recording = &self.history.recording;
        let bytes =
            self.save_buffer.finished_copy(recording).map_err(|error| format!("cannot make the recording: {error}"));
        let outcome = bytes.and_then(|bytes| (self.save)(Path::new(path), &bytes).map(|()| bytes.len()));
        if outcome.is_ok() {
            self.saved.push(path.to_owned());
        }
        let describe = |size| format!("saved {path}: {}, {}", units::time(recording.duration), units::size(size));
        lock(&self.updates).saved = Some(outcome.map(describe));
    }
}
