//! Keeps a target's text from acting on whatever shows it.

use std::borrow::Cow;

/// Whether a terminal or a browser would obey the character, and not show it.
pub fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with line breaks, terminal escapes and changes of writing direction spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return text.into();
    }
    text.chars().map(|c| if is_control(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spells_out_what_would_act() {
        assert_eq!(printable("Größe<T>.Lies(\"a\")"), "Größe<T>.Lies(\"a\")");
        assert_eq!(printable("a\nb\x1b[2J\u{9b}\u{202e}"), "a\\nb\\u{1b}[2J\\u{9b}\\u{202e}");
    }
}
