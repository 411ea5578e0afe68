//! Bold and faint text.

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
