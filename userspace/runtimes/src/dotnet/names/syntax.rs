//! Splits names at brackets and separators. All of those are ASCII, so byte positions are safe to cut at.

/// Splits `head<inner>` at the bracket that matches the last character.
pub(super) fn split_group(text: &str, open: u8, close: u8) -> Option<(&str, &str)> {
    let body = text.strip_suffix(char::from(close))?;
    let mut depth = 1;
    let start = body.bytes().rposition(|byte| {
        depth += i32::from(byte == close) - i32::from(byte == open);
        depth == 0
    })?;
    Some((&body[..start], &body[start + 1..]))
}

/// Splits `<inner>tail` at the bracket that matches the first character.
pub(super) fn split_leading_group(text: &str) -> Option<(&str, &str)> {
    let body = text.strip_prefix('<')?;
    let mut depth = 1;
    let end = body.bytes().position(|byte| {
        depth += i32::from(byte == b'<') - i32::from(byte == b'>');
        depth == 0
    })?;
    Some((&body[..end], &body[end + 1..]))
}

/// Splits at each `separator` that no brackets enclose. Empty text has no parts.
pub(super) fn split_outside_groups(text: &str, separator: u8) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    for (position, byte) in text.bytes().enumerate() {
        match byte {
            b'<' | b'[' | b'(' => depth += 1,
            b'>' | b']' | b')' => depth -= 1,
            _ if byte == separator && depth == 0 => {
                parts.push(&text[start..position]);
                start = position + 1;
            }
            _ => {}
        }
    }
    if !text.is_empty() {
        parts.push(&text[start..]);
    }
    parts
}

/// What follows the last `separator` that no brackets enclose.
pub(super) fn last_part(text: &str, separator: u8) -> &str {
    if !text.as_bytes().contains(&separator) {
        return text;
    }
    split_outside_groups(text, separator).pop().unwrap_or(text)
}
