//! A file of known allocations, one pattern a line. LeakSanitizer's files read too.

use regex::RegexSet;

/// Patterns for the frames whose stacks are hidden.
#[derive(Debug, Clone, Default)]
pub struct Suppressions {
    /// As written.
    pub patterns: Vec<String>,
    matcher: RegexSet,
}

impl Suppressions {
    /// Reads a file's contents. An error names the line.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = decode(bytes)?.replace("\r\n", "\n");
        let mut patterns = Vec::new();
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            let pattern = pattern_of(line).map_err(|problem| format!("line {number} {problem}"))?;
            patterns.extend(pattern.filter(|pattern| !patterns.contains(pattern)));
        }
        let matcher = RegexSet::new(patterns.iter().map(|pattern| expression(pattern)))
            .map_err(|_| "it has too many patterns, or too long ones; join some with *".to_owned())?;
        Ok(Self { patterns, matcher })
    }

    /// The indexes of the patterns that match.
    pub(crate) fn matches(&self, text: &str) -> impl Iterator<Item = usize> + use<> {
        self.matcher.is_match(text).then(|| self.matcher.matches(text)).into_iter().flatten()
    }
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    if text.contains('\0') { Err("it is not text; save it as UTF-8".to_owned()) } else { Ok(text) }
}

fn pattern_of(line: &str) -> Result<Option<String>, &'static str> {
    // Editors and chat programs put in marks that cannot be seen, and other kinds of space.
    let line = line.replace(['\u{feff}', '\u{200b}', '\x1a'], "");
    let words: Vec<&str> = line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
    let line = words.join(" ");
    if line.is_empty() {
        return Ok(None);
    }
    if line == "{" {
        return Err("begins one of Valgrind's suppressions; write just a function's name on each line");
    }
    // A report marks the user's own frames with `>`.
    let line = unquoted(line.strip_prefix("> ").unwrap_or(&line));
    let is_prefix = |(kind, rest): &(&str, &str)| kind.trim().eq_ignore_ascii_case("leak") && !rest.starts_with(':');
    let pattern = unquoted(line.split_once(':').filter(is_prefix).map_or(line, |(_, rest)| rest.trim()));
    match pattern {
        _ if pattern.contains(char::REPLACEMENT_CHARACTER) => Err("is not UTF-8; save the file as UTF-8"),
        _ if pattern.trim_matches(['*', '^', '$']).is_empty() => {
            Err("would hide every stack; name a function or library")
        }
        _ => Ok(Some(pattern.to_owned())),
    }
}

fn unquoted(text: &str) -> &str {
    let quotes = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];
    quotes.iter().find_map(|&(open, close)| text.strip_prefix(open)?.strip_suffix(close)).unwrap_or(text)
}

fn expression(pattern: &str) -> String {
    let (start, pattern) = pattern.strip_prefix('^').map_or(("", pattern), |rest| ("^", rest));
    let (end, pattern) = pattern.strip_suffix('$').map_or(("", pattern), |rest| ("$", rest));
    let parts: Vec<String> = pattern.split('*').map(regex::escape).collect();
    format!("(?s){start}{}{end}", parts.join(".*"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "Shop.Cart.Größe(int[], string)";

    fn hides(file: impl AsRef<[u8]>) -> bool {
        Suppressions::parse(file.as_ref()).unwrap().matches(NAME).next().is_some()
    }

    #[test]
    fn a_pattern_is_plain_text_with_wildcards_and_anchors() {
        for pattern in [NAME, "Cart", "Shop.*.Größe", "^Shop", "string)$", "leak:Cart"] {
            assert!(hides(pattern), "{pattern}");
        }
        for pattern in ["", "# Cart", "cart", "C.rt", "^Cart", "Cart$", "leak::Cart"] {
            assert!(!hides(pattern), "{pattern}");
        }
    }

    #[test]
    fn reads_files_as_people_save_them() {
        let pasted =
            ["\u{feff}Cart\r\n", "# old Mac\rCart\r", "\t Cart  # why", "> Shop.Cart", "“Cart”", "Leak: 'Cart'"];
        pasted.into_iter().chain(["int[],\u{a0} string"]).for_each(|file| assert!(hides(file), "{file}"));
        assert!(hides("\u{feff}Größe\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()));
        assert!(hides(b"# Gr\xf6\xdfe\nCart"));
    }

    #[test]
    fn names_the_line_that_cannot_be_meant() {
        for file in [&b"Cart\r\n*"[..], b"Cart\nleak:", b"\n{\n name\n}", b"\nGr\xf6\xdfe"] {
            assert!(Suppressions::parse(file).unwrap_err().starts_with("line 2 "), "{file:?}");
        }
    }
}
