//! Perf maps: one `START SIZE NAME` line for each body of code, with the numbers in hexadecimal.

#[cfg(test)]
mod tests;

use memsampler_facts::AddrRange;

use crate::jit::entry::{self, Entry, Format};

/// Only the start of a longer line is kept.
const MAX_LINE: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct PerfMap {
    /// A line is held back until its end has been written.
    line: Vec<u8>,
    lines_before: u64,
    /// Whether the line's start fell into a gap. Such a line is skipped, since its rest could be mistaken for an entry.
    lacks_start: bool,
}

impl Format for PerfMap {
    fn feed(&mut self, bytes: &[u8], emit: &mut dyn FnMut(Entry)) {
        for mut piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let ends_line = piece.ends_with(b"\n");
            if self.line.is_empty() {
                // A writer that carries on after its file was truncated leaves zeros before its next line.
                piece = &piece[piece.iter().position(|&byte| byte != 0).unwrap_or(piece.len())..];
            }
            self.line.extend_from_slice(&piece[..piece.len().min(MAX_LINE - self.line.len())]);
            if ends_line {
                self.lines_before += 1;
                if !std::mem::take(&mut self.lacks_start)
                    && let Some(entry) = parse(&String::from_utf8_lossy(&self.line), self.lines_before)
                {
                    emit(entry);
                }
                self.line.clear();
            }
        }
    }

    fn skip_gap(&mut self) {
        self.line.clear();
        self.lacks_start = true;
    }

    fn rewind(&mut self) {
        *self = Self::default();
    }

    fn unfinished(&self) -> Option<Option<AddrRange>> {
        let line = String::from_utf8_lossy(&self.line);
        (!trimmed(&line).is_empty())
            .then(|| split(trimmed(&line)).filter(|_| !self.lacks_start).map(|(range, _)| range))
    }
}

fn trimmed(line: &str) -> &str {
    line.trim_start_matches('\u{feff}').trim_start()
}

fn split(line: &str) -> Option<(AddrRange, &str)> {
    let hex =
        |text: &str| u64::from_str_radix(text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text), 16).ok();
    let (start, rest) = line.split_once([' ', '\t'])?;
    let (size, label) = rest.trim_start().split_once(char::is_whitespace)?;
    Some((entry::range(hex(start)?, hex(size)?)?, label.trim()))
}

fn parse(line: &str, number: u64) -> Option<Entry> {
    let line = Some(trimmed(line)).filter(|line| !line.is_empty())?;
    // A carriage return within a line means that the file uses it as its line end, so the label would hold further
    // entries.
    let Some((range, label)) = split(line).filter(|(_, label)| !label.contains('\r')) else {
        return Some(Entry::Malformed(number));
    };
    (!range.is_empty()).then(|| Entry::Code { range, label: label.to_owned(), time: None, lines: Vec::new() })
}

/// Parses any bytes as a perf map.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    entry::fuzz(PerfMap::default, bytes);
}
