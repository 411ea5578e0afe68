//! The live view in a terminal.
//!
//! The session hands its chunks to the analyst's thread, which keeps them and sums them up. The screen's thread draws
//! the latest summary and reads the keys. Only that one touches the terminal, and neither of the others waits for it.

mod analyst;
mod app;
mod history;
mod journal;
mod keys;
mod look;
mod pages;
mod screen;
mod terminal;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use memsampler_process::lock;
use memsampler_recording::Chunk;
use memsampler_views::Query;

use analyst::{Analyst, Board, Request};
pub use analyst::{Outcome, Save};
pub use look::Look;
pub use terminal::Terminal;

/// Chunks that may wait for the analyst: some minutes' worth.
const BACKLOG: usize = 2048;

/// A live view.
pub struct Top {
    requests: SyncSender<Request>,
    board: Arc<Mutex<Board>>,
    terminal: Terminal,
    analyst: JoinHandle<Outcome>,
    screen: JoinHandle<()>,
}

impl Top {
    /// Takes chunks from now on, and draws once `terminal` is opened. `query` says which stacks to show.
    pub fn start(terminal: Terminal, look: Look, query: Query, save: Save) -> io::Result<Self> {
        let (requests, inbox) = mpsc::sync_channel(BACKLOG);
        let board = Arc::new(Mutex::new(Board::default()));
        let analyst = Analyst::new(board.clone(), query, save)?;
        let analyst = std::thread::Builder::new().name("analyst".into()).spawn(move || analyst.run(&inbox))?;
        let shared = (terminal.clone(), board.clone(), requests.clone());
        let screen = move || {
            screen::run(app::App::new(look), &shared.0, &shared.1, &shared.2);
            shared.0.close();
        };
        let screen = std::thread::Builder::new().name("screen".into()).spawn(screen)?;
        Ok(Self { requests, board, terminal, analyst, screen })
    }

    /// Adds the next chunk of the recording.
    pub fn add(&self, chunk: Chunk) {
        // An analyst that has gone shows in `is_wanted`.
        let _ = self.requests.send(Request::Add(Box::new(chunk)));
    }

    /// Shows a warning.
    pub fn warn(&self, message: &str) {
        lock(&self.board).warn(message);
    }

    /// Whether the view goes on, since the user has not quit and the terminal is still there.
    pub fn is_wanted(&self) -> bool {
        !self.screen.is_finished() && !self.analyst.is_finished()
    }

    /// Gives the terminal back, and waits until it has taken that. `None` after a panic.
    pub fn finish(self) -> Option<Outcome> {
        self.terminal.close();
        let _ = self.requests.send(Request::Finish);
        let is_sound = self.screen.join().is_ok();
        self.analyst.join().ok().filter(|_| is_sound)
    }
}
