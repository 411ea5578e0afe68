//! The thread that draws and reads keys.

use std::io;
use std::sync::Mutex;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use memsampler_process::lock;
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::app::{Action, App};
use crate::keys::{self, Key};
use crate::pages;
use crate::summarizer::{Request, Updates};
use crate::terminal::{Claim, Terminal};

/// How soon a new summary or a new size of the terminal is drawn. A key is handled at once.
const TICK: Duration = Duration::from_millis(100);
/// The shorter wait while the summary that a key has asked for is on its way.
const EAGER_TICK: Duration = Duration::from_millis(10);

/// Returns the terminal's size, or 80 by 24 for one that does not know it, such as a serial console.
fn size() -> io::Result<Rect> {
    let size = rustix::termios::tcgetwinsize(io::stdout())?;
    let or = |cells: u16, usual| if cells == 0 { usual } else { cells.min(500) };
    Ok(Rect::new(0, 0, or(size.ws_col, 80), or(size.ws_row, 24)))
}

/// Waits for keys. A hang-up or a move to the background gives none, and the next [`Terminal::claim`] notices it.
fn wait_for_keys(timeout: Duration, terminal: &Terminal) -> Vec<Key> {
    let input = io::stdin();
    let mut bytes = [0; 1024];
    let timeout = Timespec::try_from(timeout).unwrap_or_default();
    let is_ready = rustix::event::poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&timeout)) == Ok(1);
    // What is typed after the terminal was given back is the shell's.
    let length = if is_ready && terminal.is_held() { rustix::io::read(&input, &mut bytes).unwrap_or(0) } else { 0 };
    keys::parse(&bytes[..length])
}

/// Sends only the cells that differ from `shown`, and then remembers the new ones.
fn draw(app: &mut App, area: Rect, shown: &mut Option<Buffer>, terminal: &Terminal) -> io::Result<()> {
    let next = pages::render(app, area);
    let mut bytes = Vec::new();
    let before = shown.take().filter(|shown| shown.area == area).unwrap_or_else(|| {
        bytes.extend(b"\x1b[2J");
        Buffer::empty(area)
    });
    CrosstermBackend::new(&mut bytes).draw(before.diff(&next).into_iter())?;
    *shown = Some(next);
    terminal.show(&bytes)
}

/// Returns when the user quits, or when the terminal is closed or gone.
pub(crate) fn run(mut app: App, terminal: &Terminal, updates: &Mutex<Updates>, requests: &SyncSender<Request>) {
    let mut shown = None::<Buffer>;
    let mut is_stale = true;
    while !terminal.is_closed() {
        let (Ok(claim), Ok(area)) = (terminal.claim(), size()) else { return };
        if claim == Claim::Denied {
            std::thread::sleep(TICK);
            continue;
        }
        shown.take_if(|shown| claim == Claim::Fresh || shown.area != area);
        is_stale |= app.apply_updates(&mut lock(updates)) || shown.is_none();
        if std::mem::take(&mut is_stale) && draw(&mut app, area, &mut shown, terminal).is_err() {
            return;
        }
        for key in wait_for_keys(if app.is_up_to_date() { TICK } else { EAGER_TICK }, terminal) {
            is_stale = true;
            match app.press(key) {
                Some(Action::Quit) => return,
                Some(Action::Redraw) => shown = None,
                Some(Action::Send(request)) => _ = requests.send(request),
                None => {}
            }
        }
    }
}
