//! The live view in a terminal.
//!
//! The session hands its chunks to the summarizer's thread, which keeps them and sums them up. The screen's thread
//! draws the latest summary and reads the keys. Only that thread touches the terminal, and no other waits for it.

mod app;
mod cursor;
mod history;
mod keys;
mod look;
mod pages;
mod save_buffer;
mod screen;
mod summarizer;
mod terminal;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use memsampler_analysis::Query;
use memsampler_process::lock;
use memsampler_recording::Chunk;

pub use look::Look;
pub use summarizer::{Outcome, Save};
use summarizer::{Request, Summarizer, Updates};
pub use terminal::Terminal;

/// How many chunks may wait for the summarizer, which is some minutes' worth.
const BACKLOG: usize = 2048;

/// A live view.
pub struct Top {
    requests: SyncSender<Request>,
    updates: Arc<Mutex<Updates>>,
    terminal: Terminal,
    summarizer: JoinHandle<Outcome>,
    screen: JoinHandle<()>,
}

impl Top {
    /// Takes chunks from now on, and draws once `terminal` is opened. `query` says which stacks to show.
    pub fn start(terminal: Terminal, look: Look, query: Query, save: Save) -> io::Result<Self> {
        let (requests, receiver) = mpsc::sync_channel(BACKLOG);
        let updates = Arc::new(Mutex::new(Updates::default()));
        let summarizer = Summarizer::new(updates.clone(), query, save)?;
        let summarizer =
            std::thread::Builder::new().name("summarizer".into()).spawn(move || summarizer.run(&receiver))?;
        let screen = std::thread::Builder::new().name("screen".into()).spawn({
            let terminal = terminal.clone();
            let updates = updates.clone();
            let requests = requests.clone();
            move || {
                screen::run(app::App::new(look), &terminal, &updates, &requests);
                terminal.close();
            }
        })?;
        Ok(Self { requests, updates, terminal, summarizer, screen })
    }

    /// Adds the next chunk of the recording.
    pub fn add(&self, chunk: Chunk) {
        // If the summarizer has ended, `is_wanted` reports that.
        let _ = self.requests.send(Request::Add(Box::new(chunk)));
    }

    /// Shows a warning.
    pub fn warn(&self, message: &str) {
        lock(&self.updates).warn(message);
    }

    /// Whether the view goes on, since the user has not quit and the terminal is still there.
    pub fn is_wanted(&self) -> bool {
        !self.screen.is_finished() && !self.summarizer.is_finished()
    }

    /// Restores the terminal and waits for the threads. Returns `None` if one of them has panicked.
    pub fn finish(self) -> Option<Outcome> {
        self.terminal.close();
        let _ = self.requests.send(Request::Finish);
        let screen_is_ok = self.screen.join().is_ok();
        self.summarizer.join().ok().filter(|_| screen_is_ok)
    }
}
