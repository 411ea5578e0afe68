//! What perf maps and jitdumps have in common.

use memsampler_facts::AddrRange;
use memsampler_facts::runtime::CodePart;

/// One entry of a perf map or a jitdump. Its time should be on `CLOCK_MONOTONIC`, but the file may be wrong.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Entry {
    Code {
        range: AddrRange,
        label: String,
        time: Option<u64>,
        lines: Vec<CodePart>,
    },
    Moved {
        from: AddrRange,
        to: u64,
        time: Option<u64>,
    },
    /// The line with this number is not a valid entry.
    Malformed(u64),
    /// Entries may have been lost here, for this reason.
    Damage(&'static str),
}

/// A parser that is given a file piece by piece, and holds a bounded part of it.
pub(crate) trait Format {
    fn feed(&mut self, bytes: &[u8], emit: &mut dyn FnMut(Entry));

    /// The next bytes do not follow those before.
    fn skip_gap(&mut self);

    /// The next bytes are the file's first.
    fn rewind(&mut self);

    /// Whether the last entry has only begun, and its addresses if they are known by now.
    fn unfinished(&self) -> Option<Option<AddrRange>>;
}

/// The addresses of a body of code, unless they make no sense.
pub(crate) fn range(start: u64, size: u64) -> Option<AddrRange> {
    Some(start..start.checked_add(u32::try_from(size).ok()?.into())?)
}

/// The entries of a file that is read in pieces of `step` bytes.
#[cfg(any(test, fuzzing))]
pub(crate) fn parse_all(format: &mut dyn Format, bytes: &[u8], step: usize) -> Vec<Entry> {
    let mut entries = Vec::new();
    for piece in bytes.chunks(step) {
        format.feed(piece, &mut |entry| entries.push(entry));
        format.unfinished();
    }
    entries
}

/// Checks that the entries do not depend on how the file is cut, and that each has a name that is fit to show.
#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz<F: Format>(new: impl Fn() -> F, bytes: &[u8]) {
    let entries = parse_all(&mut new(), bytes, bytes.len().max(1));
    assert_eq!(entries, parse_all(&mut new(), bytes, 1 + bytes.len() % 61));
    for entry in entries {
        if let Entry::Code { range, label, lines, .. } = entry {
            let (code, _) = super::names::describe(&label, 0, &range, lines);
            assert!(range.start < range.end && !code.name.contains(char::is_control));
        }
    }
}
