//! The keys that the view knows. crossterm's reader is not used, since it spins on a terminal that has hung up.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Key {
    Char(char),
    Control(char),
    Enter,
    Escape,
    Backspace,
    Tab,
    BackTab,
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Home,
    End,
}

fn named(sequence: &str) -> Option<Key> {
    Some(match sequence {
        "A" => Key::Up,
        "B" => Key::Down,
        "C" => Key::Right,
        "D" => Key::Left,
        "Z" => Key::BackTab,
        "5~" => Key::PageUp,
        "6~" => Key::PageDown,
        "H" | "1~" | "7~" => Key::Home,
        "F" | "4~" | "8~" => Key::End,
        _ => return None,
    })
}

/// Parses the bytes of one read into keys. Unknown escape sequences are dropped whole.
pub(crate) fn parse(bytes: &[u8]) -> Vec<Key> {
    let text = String::from_utf8_lossy(bytes);
    let mut rest = &text[..];
    let mut keys = Vec::new();
    while let Some(first) = rest.chars().next() {
        rest = &rest[first.len_utf8()..];
        if let Some(sequence) = rest.strip_prefix(['[', 'O']).filter(|_| first == '\x1b') {
            let end = sequence.find(|c| ('@'..='~').contains(&c)).map_or(sequence.len(), |last| last + 1);
            keys.extend(named(&sequence[..end]));
            rest = &sequence[end..];
            continue;
        }
        keys.extend(match first {
            '\r' | '\n' => Some(Key::Enter),
            '\t' => Some(Key::Tab),
            '\x1b' => Some(Key::Escape),
            '\x7f' | '\x08' => Some(Key::Backspace),
            '\x01'..='\x1a' => Some(Key::Control(char::from(first as u8 + b'a' - 1))),
            _ => (!first.is_control() && first != char::REPLACEMENT_CHARACTER).then_some(Key::Char(first)),
        });
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::Key::*;
    use super::*;

    #[test]
    fn reads_keys_and_skips_what_it_does_not_know() {
        let keys = parse("\x1b[A\x1bOB\x1b[1;5Sé\x0c\x1b[6~\r\x1b".as_bytes());
        assert_eq!(keys, [Up, Down, Char('é'), Control('l'), PageDown, Enter, Escape]);
        assert_eq!(parse(b"\xff\x1b[1;"), []);
    }
}
