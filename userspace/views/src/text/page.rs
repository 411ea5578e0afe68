//! Lines of text that fit a terminal.

use crate::escape::printable;

/// How text may look.
#[derive(Debug, Clone, Copy)]
pub struct Style {
    /// Whether to use bold and faint text.
    pub color: bool,
    /// Where to wrap sentences. A name is never cut.
    pub width: usize,
}

impl Style {
    fn paint(self, code: &str, text: &str) -> String {
        if self.color { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_owned() }
    }

    /// `text` must already be printable.
    pub fn bold(self, text: &str) -> String {
        self.paint("1", text)
    }

    pub(crate) fn dim(self, text: &str) -> String {
        self.paint("2", text)
    }
}

pub(crate) struct Page {
    pub(crate) style: Style,
    pub(crate) text: String,
}

impl Page {
    /// `line` must already be printable.
    pub(crate) fn line(&mut self, line: &str) {
        self.text.push_str(line.trim_end());
        self.text.push('\n');
    }

    pub(crate) fn heading(&mut self, title: &str, rest: &str) {
        self.line("");
        self.line(&format!("{}  {}", self.style.bold(&printable(title)), printable(rest)));
    }

    /// Wraps `text` after `lead`, and indents the further lines to match.
    pub(crate) fn paragraph(&mut self, lead: &str, text: &str) {
        self.wrap(lead, text.split(' ').map(str::to_owned));
    }

    /// The same for items with commas between them, if there are any.
    pub(crate) fn list(&mut self, lead: &str, items: &[String]) {
        if let Some((last, others)) = items.split_last() {
            self.wrap(lead, others.iter().map(|item| format!("{item},")).chain([last.clone()]));
        }
    }

    /// The same for pieces that must each stay on one line.
    pub(crate) fn wrap(&mut self, lead: &str, pieces: impl Iterator<Item = String>) {
        let mut line = lead.to_owned();
        for piece in pieces.filter(|piece| !piece.is_empty()) {
            let word = printable(&piece);
            if line.len() > lead.len() && line.chars().count() + word.chars().count() > self.style.width {
                self.line(&std::mem::replace(&mut line, " ".repeat(lead.len())));
            }
            line.push_str(&word);
            line.push(' ');
        }
        self.line(&line);
    }
}
