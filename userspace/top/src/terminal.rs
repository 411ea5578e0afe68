//! Takes the terminal and gives it back, from any thread.
//!
//! The mode is not quite raw: Ctrl-C and Ctrl-Z stay signals, so they work even while a frame is stuck on its way.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;

use memsampler_process::lock;
use rustix::termios::{self, InputModes, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

/// Switches to the alternate screen, hides the cursor and turns off wrapping, which would scroll if the terminal takes
/// a character to be wider than we do.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &[u8] = b"\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l";
/// How long restoring waits for a terminal that takes no output.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Shared {
    is_wanted: AtomicBool,
    is_closed: AtomicBool,
    has_our_mode: AtomicBool,
    original: OnceLock<Termios>,
    /// Whether the alternate screen is shown. The lock is held during each write.
    is_entered: Mutex<bool>,
}

/// The terminal on stdin and stdout.
#[derive(Clone, Default)]
pub struct Terminal(Arc<Shared>);

/// Whether the screen's thread may draw.
#[derive(PartialEq)]
pub(crate) enum Claim {
    Denied,
    /// The screen was just taken, and holds nothing of ours.
    Fresh,
    Held,
}

fn write(bytes: &[u8]) -> io::Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(bytes).and_then(|()| output.flush())
}

impl Terminal {
    /// From now on a panic in any thread gives the terminal back first, so that its message can be read.
    pub fn guarded() -> Self {
        let terminal = Self::default();
        let report = std::panic::take_hook();
        let guarded = terminal.clone();
        std::panic::set_hook(Box::new(move |panic| {
            guarded.close();
            report(panic);
        }));
        terminal
    }

    /// Lets the view have the terminal, whenever memsampler is in the foreground.
    pub fn open(&self) {
        self.0.is_wanted.store(true, Ordering::SeqCst);
    }

    /// Gives the terminal back for good.
    pub fn close(&self) {
        self.0.is_closed.store(true, Ordering::SeqCst);
        self.leave();
    }

    /// Gives the terminal back for as long as `action` takes.
    pub fn while_aside(&self, action: impl FnOnce()) {
        let was_wanted = self.0.is_wanted.swap(false, Ordering::SeqCst);
        self.leave();
        action();
        self.0.is_wanted.fetch_or(was_wanted, Ordering::SeqCst);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.is_closed.load(Ordering::SeqCst)
    }

    pub(crate) fn is_held(&self) -> bool {
        self.0.has_our_mode.load(Ordering::SeqCst)
    }

    fn restore_mode(&self) {
        if let Some(original) = self.0.original.get().filter(|_| self.0.has_our_mode.swap(false, Ordering::SeqCst)) {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, original);
        }
    }

    fn leave(&self) {
        let terminal = self.clone();
        let (done, wait) = mpsc::channel::<()>();
        let leave = move || {
            let mut is_entered = lock(&terminal.0.is_entered);
            terminal.restore_mode();
            if std::mem::take(&mut *is_entered) {
                let _ = write(LEAVE);
            }
            drop(done);
        };
        // If no thread starts, the closure is dropped, which ends the wait too.
        let _ = std::thread::Builder::new().name("terminal".into()).spawn(leave);
        let _ = wait.recv_timeout(RESTORE_TIMEOUT);
        self.restore_mode();
    }

    /// Takes the terminal if it is wanted, and if no shell has it. Fails once it has hung up.
    pub(crate) fn claim(&self) -> io::Result<Claim> {
        let mut is_entered = lock(&self.0.is_entered);
        let mode = termios::tcgetattr(io::stdin())?;
        if self.is_closed() || !self.0.is_wanted.load(Ordering::SeqCst) {
            return Ok(Claim::Denied);
        }
        if termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp()) {
            self.0.has_our_mode.store(false, Ordering::SeqCst);
            *is_entered = false;
            return Ok(Claim::Denied);
        }
        // After a SIGSTOP, the shell has put its own mode back.
        if *is_entered && !mode.local_modes.contains(LocalModes::ICANON) {
            return Ok(Claim::Held);
        }
        let mut mode = self.0.original.get_or_init(|| mode).clone();
        mode.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::IEXTEN;
        mode.local_modes |= LocalModes::ISIG;
        mode.input_modes -= InputModes::IXON;
        // A read never waits, and Ctrl-\ cannot end memsampler behind our back.
        for code in [SpecialCodeIndex::VMIN, SpecialCodeIndex::VTIME, SpecialCodeIndex::VQUIT] {
            mode.special_codes[code] = 0;
        }
        self.0.has_our_mode.store(true, Ordering::SeqCst);
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &mode)?;
        *is_entered = true;
        write(ENTER).map(|()| Claim::Fresh)
    }

    /// Writes a frame, unless the terminal was given back meanwhile.
    pub(crate) fn show(&self, frame: &[u8]) -> io::Result<()> {
        let is_entered = lock(&self.0.is_entered);
        if *is_entered { write(frame) } else { Ok(()) }
    }
}
