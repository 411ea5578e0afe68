//! Fits printable text to a width, counted in the terminal's cells.

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub(super) type Lines = Vec<Line<'static>>;

/// The most cells in a line of prose, since longer lines are hard to read.
const MAX_PROSE: usize = 130;

/// Returns the longest start of `text` that fits.
fn head(text: &str, width: usize) -> &str {
    let mut used = 0;
    let end = text.find(|c: char| {
        used += c.width().unwrap_or(0);
        used > width
    });
    &text[..end.unwrap_or(text.len())]
}

/// Returns the longest end of `text` that fits.
pub(super) fn tail(text: &str, width: usize) -> &str {
    let reversed: String = text.chars().rev().collect();
    &text[text.len() - head(&reversed, width).len()..]
}

/// Breaks at spaces, and inside a word only if that is longer than a line.
fn wrap(mut text: &str, width: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    while let Some(first) = text.chars().next() {
        let fits = head(text, width);
        let is_whole = fits.len() == text.len() || text[fits.len()..].starts_with(' ');
        let end = fits.rfind(' ').filter(|_| !is_whole).unwrap_or(fits.len()).max(first.len_utf8());
        lines.push(&text[..end]);
        text = text[end..].trim_start_matches(' ');
    }
    lines
}

/// The selected row of a table, which has one colour throughout.
pub(super) fn selected(mut line: Line<'static>) -> Line<'static> {
    for span in &mut line.spans {
        span.style = Style::new();
    }
    line.cyan().reversed()
}

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) width: usize,
    pub(super) unicode: bool,
}

impl Layout {
    pub(super) fn symbol(self, unicode: &'static str, ascii: &'static str) -> &'static str {
        if self.unicode { unicode } else { ascii }
    }

    /// Cuts what is too long, and shows that it did.
    pub(super) fn fit(self, mut line: Line<'static>) -> Line<'static> {
        if line.width() > self.width {
            let mark = head(self.symbol("…", "..."), self.width);
            let mut available = self.width - mark.width();
            for span in &mut line.spans {
                let kept = head(&span.content, available).to_owned();
                available = if kept.len() < span.content.len() { 0 } else { available.saturating_sub(kept.width()) };
                span.content = kept.into();
            }
            line.push_span(mark);
        }
        line
    }

    /// Returns one line with `left` at its start and `right` at its end.
    pub(super) fn justify(self, left: Vec<Span<'static>>, right: Span<'static>) -> Line<'static> {
        let right = if right.width() + 10 > self.width { Span::default() } else { right };
        let available = self.width - right.width();
        let mut line = Self { width: available, ..self }.fit(left.into());
        line.push_span(" ".repeat(available.saturating_sub(line.width())));
        line.push_span(right);
        line
    }

    /// Wraps `text` after `lead` on at most `limit` lines, and indents the further ones to match.
    pub(super) fn paragraph(self, lead: Span<'static>, text: &str, style: Style, limit: usize) -> Lines {
        let indent = Span::from(" ".repeat(lead.width()));
        let parts = wrap(text, (self.width.min(MAX_PROSE)).saturating_sub(lead.width() + 1).max(1));
        let line = |(index, part): (usize, &&str)| {
            let mut line = Line::from(if index == 0 { lead.clone() } else { indent.clone() });
            line.push_span(Span::styled((*part).to_owned(), style));
            if index + 1 == limit && parts.len() > limit {
                line.push_span(Span::styled(self.symbol("…", "..."), style));
            }
            line
        };
        parts.iter().enumerate().take(limit).map(line).collect()
    }

    pub(super) fn prose(self, lead: &'static str, text: &str) -> Lines {
        self.paragraph(lead.bold(), text, Style::new(), usize::MAX)
    }

    /// A heading, with a rule to the end of the line.
    pub(super) fn rule(self, heading: Vec<Span<'static>>) -> Line<'static> {
        let dash = self.symbol("─", "-");
        let mut line = Line::from(format!("{dash} ").dim());
        line.extend(heading);
        let rest = self.width.saturating_sub(line.width() + 1);
        line.extend((rest > 0).then(|| format!(" {}", dash.repeat(rest)).dim()));
        line
    }

    /// The lines of an outline, in which `>` marks the user's own frames. A name is wrapped and never cut.
    pub(super) fn outline(self, lines: &[String]) -> Lines {
        let frame = |line: &String| match line.strip_prefix("> ") {
            Some(own) => self.paragraph("   > ".bold().cyan(), own, Style::new().bold(), usize::MAX),
            None => self.paragraph("     ".into(), line.trim_start(), Style::new().dim(), usize::MAX),
        };
        lines.iter().flat_map(frame).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_cells_and_not_characters() {
        assert_eq!([head("a日本語", 4), tail("a日本語", 5)], ["a日", "本語"]);
        assert_eq!(wrap("one two 日本語日本語 x", 7), ["one two", "日本語", "日本語", "x"]);
        assert_eq!(
            Layout { width: 6, unicode: true }.fit(vec!["ab".bold(), "日本語".into()].into()).to_string(),
            "ab日…"
        );
    }
}
