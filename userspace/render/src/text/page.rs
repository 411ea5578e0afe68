//! Lines of text that fit a terminal.

use memsampler_analysis::printable;

use crate::style::Style;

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

    /// Wraps `text`, with its words up to the first colon in bold.
    pub(crate) fn bold_paragraph(&mut self, text: &str) {
        let start = self.text.len();
        self.paragraph("", text);
        let end = self.text[start..].find([':', '\n']).map_or(start, |length| start + length);
        let bold = self.style.bold(&self.text[start..end]);
        self.text.replace_range(start..end, &bold);
    }

    /// Wraps items with commas between them, if there are any.
    pub(crate) fn list(&mut self, lead: &str, items: &[String]) {
        if let Some((last, others)) = items.split_last() {
            self.wrap(lead, others.iter().map(|item| format!("{item},")).chain([last.clone()]));
        }
    }

    /// Wraps pieces that must each stay on one line.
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
