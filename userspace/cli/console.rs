//! The terminal: messages, the progress line, and how reports may look.

use std::io::{IsTerminal, Write};

use indicatif::{ProgressBar, ProgressStyle};
use memsampler_views::{Style, printable};

/// Sentences are hard to read when longer.
const MAX_WIDTH: usize = 120;

/// One line on stderr. If nobody reads stderr any more, that is no reason to stop.
pub fn say(line: &str) {
    let _ = std::io::stderr().write_all(format!("{}\n", printable(line)).as_bytes());
}

/// The style for a file or a pipe.
pub const PLAIN: Style = Style { color: false, width: MAX_WIDTH };

/// The style for stdout.
pub fn stdout_style() -> Style {
    let Ok(size) = rustix::termios::tcgetwinsize(std::io::stdout()) else { return PLAIN };
    let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let color = !refused && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
    Style { color, width: if size.ws_col == 0 { MAX_WIDTH } else { usize::from(size.ws_col).clamp(60, MAX_WIDTH) } }
}

/// A line that is rewritten in place, where stderr is a terminal.
pub struct ProgressLine(ProgressBar);

impl ProgressLine {
    pub fn new(visible: bool) -> Self {
        let bar =
            if visible && std::io::stderr().is_terminal() { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
        Self(bar.with_style(
            ProgressStyle::with_template("{wide_msg}").unwrap_or_else(|_| ProgressStyle::default_spinner()),
        ))
    }

    pub fn set(&self, text: String) {
        self.0.set_message(text);
    }

    /// Says something above the line.
    pub fn say(&self, line: &str) {
        self.0.suspend(|| say(line));
    }

    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}
