//! The terminal: messages, the progress line, and how reports may look.

use std::borrow::Cow;
use std::io::{IsTerminal, Write};

use indicatif::{ProgressBar, ProgressStyle};
use memsampler_analysis::printable;
use memsampler_render::Style;
use rustix::fs::FileType;

/// The limit on a report's width, since longer lines are hard to read.
const MAX_WIDTH: usize = 120;

/// Prints one line on stderr. A failure is ignored, since a closed stderr is no reason to stop recording.
pub fn say(line: &str) {
    let words: Vec<Cow<'_, str>> = line.split(' ').map(without_secrets).collect();
    let _ = std::io::stderr().write_all(format!("{}\n", printable(&words.join(" "))).as_bytes());
}

/// Cuts a URL down to its host if it may hold a password or a token. A misplaced URL on the command line gets quoted in
/// an error.
fn without_secrets(word: &str) -> Cow<'_, str> {
    let Some((scheme, rest)) = word.split_once("://").filter(|(_, rest)| rest.contains(['@', '?', '#'])) else {
        return word.into();
    };
    let host = match rest.rsplit_once('@').unwrap_or(("", rest)) {
        // That @ may end a password or stand in a query, so either side of it may be the secret.
        (before, _) if before.contains(['?', '#']) => "…",
        (_, after) => after.split(['/', '?', '#']).next().unwrap_or_default(),
    };
    format!("{scheme}://{host}").into()
}

/// The style for a file or a pipe.
pub const PLAIN: Style = Style { color: false, width: MAX_WIDTH };

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}

/// Whether the terminal, if there is one, can move its cursor.
pub fn supports_escapes() -> bool {
    variable("TERM").is_some_and(|term| term != "dumb")
}

/// Whether text on a terminal may be coloured, bold or faint.
pub fn wants_color() -> bool {
    supports_escapes() && variable("NO_COLOR").is_none()
}

pub fn supports_unicode() -> bool {
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable);
    locale.is_some_and(|locale| locale.to_ascii_lowercase().replace('-', "").contains("utf8"))
}

/// The style for stdout.
pub fn stdout_style() -> Style {
    let Ok(size) = rustix::termios::tcgetwinsize(std::io::stdout()) else { return PLAIN };
    let width = if size.ws_col == 0 { MAX_WIDTH } else { usize::from(size.ws_col).clamp(60, MAX_WIDTH) };
    Style { color: wants_color(), width }
}

/// Whether stdout is a pipe. Its reader may be a pager, which is using the terminal.
fn is_piped() -> bool {
    let kind = rustix::fs::fstat(std::io::stdout()).map(|file| FileType::from_raw_mode(file.st_mode));
    matches!(kind, Ok(FileType::Fifo | FileType::Socket))
}

/// Whether memsampler is a background job, in which case the user is typing at a shell.
fn is_in_background() -> bool {
    rustix::termios::tcgetpgrp(std::io::stderr()).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// A line that is rewritten in place, where stderr is a terminal that nothing else is using.
pub struct ProgressLine(ProgressBar);

impl ProgressLine {
    pub fn new(visible: bool) -> Self {
        let is_visible = visible && std::io::stderr().is_terminal() && supports_escapes() && !is_piped();
        let bar = if is_visible { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
        Self(bar.with_style(
            ProgressStyle::with_template("{wide_msg}").unwrap_or_else(|_| ProgressStyle::default_spinner()),
        ))
    }

    pub fn set(&self, text: String) {
        if !self.0.is_hidden() && !is_in_background() {
            self.0.set_message(text);
        }
    }

    /// Shows how far a look at the heaps has come, from 0 to 1.
    pub fn show_look(&self, fraction: f64) {
        const WIDTH: usize = 20;
        let done = "#".repeat((fraction * WIDTH as f64) as usize);
        self.set(format!(
            "looking at the heaps [{done:-<WIDTH$}] {:>3.0}%  Ctrl-C gives what it has",
            100.0 * fraction
        ));
    }

    /// Prints a message above the progress line.
    pub fn say(&self, line: &str) {
        self.0.suspend(|| say(line));
    }

    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_password_or_a_query_is_said() {
        for (rest, said) in [
            ("host/path", "host/path"),
            ("ada:hunter2@host:1/path", "host:1"),
            ("ada:hun/te@r2@host", "host"),
            ("host?key=hunter2", "host"),
            ("host#hunter2", "host"),
            ("ada:hunter?2@host", "…"),
            ("ada:hunter#2@host", "…"),
            ("host/?key=a@hunter2", "…"),
        ] {
            assert_eq!(without_secrets(&format!("https://{rest}")), format!("https://{said}"));
        }
    }
}
