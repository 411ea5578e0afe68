//! What the terminal can show.

/// What the terminal can show, and what its user wants of that.
#[derive(Debug, Clone, Copy)]
pub struct Look {
    /// Whether to use colours, and bold, faint and reversed text.
    pub color: bool,
    /// Whether to use characters beyond ASCII, for rules and trends.
    pub unicode: bool,
}
