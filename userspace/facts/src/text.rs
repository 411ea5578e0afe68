//! Limits and cleans text from a managed runtime, which the target controls and so cannot be trusted.

/// Longer names are cut to this many bytes.
pub const MAX_NAME: usize = 1024;

/// Cuts `text` to at most [`MAX_NAME`] bytes, at a character boundary.
pub fn shortened(mut text: String) -> String {
    if text.len() > MAX_NAME {
        text.truncate((0..=MAX_NAME).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0));
        text.shrink_to_fit();
    }
    text
}

/// Shortens `text` and replaces its control characters, so that it is safe to store and to show on a terminal.
pub fn printable(text: String) -> String {
    let text = shortened(text);
    if text.contains(char::is_control) { text.replace(char::is_control, "?") } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_is_cut_between_characters() {
        assert_eq!(printable(format!("\x1b{}", "é".repeat(MAX_NAME))), format!("?{}", "é".repeat(511)));
    }
}
