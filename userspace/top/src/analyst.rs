//! The thread that keeps the recording, sums it up and saves it.

use std::io;
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use memsampler_process::lock;
use memsampler_recording::schema::Metric;
use memsampler_recording::{Chunk, Recording};
use memsampler_views::summary::{Order, Summary};
use memsampler_views::{Query, View, printable, units};
use rustix::time::{ClockId, clock_gettime};

use crate::history::History;
use crate::journal::Journal;

/// Unless a key asks for one, a summary waits this many times as long as the last took: 1% of a core.
const REST: u32 = 100;
/// The chunks of one second come together, and this lets the last of them arrive.
const SETTLE: Duration = Duration::from_millis(10);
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
pub(crate) struct Question {
    /// Absent for the report's own choice.
    pub(crate) metric: Option<Metric>,
    pub(crate) order: Order,
    pub(crate) is_paused: bool,
}

pub(crate) enum Request {
    Add(Box<Chunk>),
    Ask(Question),
    Save(String),
    Finish,
}

/// What the screen has yet to pick up. It is never locked for longer than a move takes.
#[derive(Default)]
pub(crate) struct Board {
    pub(crate) answer: Option<(Question, Summary)>,
    pub(crate) saved: Option<Result<String, String>>,
    pub(crate) warnings: Vec<String>,
}

impl Board {
    pub(crate) fn warn(&mut self, message: &str) {
        let message = printable(message).into_owned();
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&message) {
            self.warnings.push(message);
        }
    }
}

pub(crate) struct Analyst {
    board: Arc<Mutex<Board>>,
    history: History,
    journal: Journal,
    /// The recording as it was at the pause, so that every metric shows that moment.
    frozen: Option<Recording>,
    query: Query,
    question: Question,
    due: Option<Instant>,
    rested: Instant,
    save: Save,
    saved: Vec<String>,
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

pub(crate) fn summarize(recording: &Recording, query: &Query, question: Question) -> Option<Summary> {
    let query = Query { metric: question.metric, ..query.clone() };
    Some(Summary::of(&View::new(recording, &query).ok()?, question.order, MAX_CULPRITS))
}

impl Analyst {
    pub(crate) fn new(board: Arc<Mutex<Board>>, query: Query, save: Save) -> io::Result<Self> {
        let history = History::default();
        let journal = Journal::new()?;
        let rested = Instant::now();
        Ok(Self {
            board,
            history,
            journal,
            frozen: None,
            query,
            question: Question::default(),
            due: None,
            rested,
            save,
            saved: Vec::new(),
        })
    }

    pub(crate) fn run(mut self, requests: &Receiver<Request>) -> Outcome {
        loop {
            let wait = self.due.map_or(Duration::from_secs(60), |due| due.saturating_duration_since(Instant::now()));
            match requests.recv_timeout(wait) {
                Ok(Request::Add(chunk)) => self.add(*chunk),
                Ok(Request::Ask(question)) => self.ask(question),
                Ok(Request::Save(path)) => self.save(&path),
                Err(RecvTimeoutError::Timeout) => self.answer(),
                Ok(Request::Finish) | Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        Outcome { recording: self.history.recording, saved: self.saved }
    }

    fn add(&mut self, chunk: Chunk) {
        if matches!(chunk, Chunk::Interval(_)) && self.frozen.is_none() {
            self.due.get_or_insert(self.rested.max(Instant::now() + SETTLE));
        }
        let written = self.journal.add(&chunk).err();
        for problem in written.as_deref().into_iter().chain(self.history.add(chunk).err()) {
            lock(&self.board).warn(problem);
        }
    }

    fn ask(&mut self, question: Question) {
        self.frozen = question.is_paused.then(|| self.frozen.take().unwrap_or_else(|| self.history.recording.clone()));
        self.question = question;
        self.due = Some(Instant::now());
    }

    fn answer(&mut self) {
        if self.due.take().is_none() {
            return;
        }
        let before = cpu_time();
        let recording = self.frozen.as_ref().unwrap_or(&self.history.recording);
        if let Some(summary) = summarize(recording, &self.query, self.question) {
            lock(&self.board).answer = Some((self.question, summary));
        }
        self.rested = Instant::now() + (cpu_time() - before) * REST;
    }

    fn save(&mut self, path: &str) {
        let recording = &self.history.recording;
        let bytes = self.journal.whole(recording).map_err(|error| format!("cannot make the recording: {error}"));
        let outcome = bytes.and_then(|bytes| (self.save)(Path::new(path), &bytes).map(|()| bytes.len()));
        self.saved.extend(outcome.is_ok().then(|| path.to_owned()));
        let describe = |size| format!("saved {path}: {}, {}", units::time(recording.duration), units::size(size));
        lock(&self.board).saved = Some(outcome.map(describe));
    }
}
