//! Follows a file that grows, and notices when it is truncated, rewritten or has holes.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::fs::SeekFrom;

const PIECE_BYTES: u64 = 64 << 10;
/// If more than this is unread, only the end is read. Later entries replace earlier ones, so that gives fewer names but
/// no wrong ones.
pub(super) const MAX_BACKLOG: u64 = if cfg!(test) { 1 << 20 } else { 256 << 20 };
/// How many of the last bytes are read again to detect a rewrite. That many include a code address, so different
/// content will not match.
const MARK_BYTES: usize = 256;

#[derive(Debug, PartialEq)]
pub(super) enum Piece {
    Bytes(Vec<u8>),
    /// The next bytes do not follow those before.
    Gap(&'static str),
    /// The next bytes are the file's first.
    Rewritten,
}

pub(super) struct Tail {
    pub file: File,
    offset: u64,
    /// The bytes before `offset`.
    mark: Vec<u8>,
    /// Bytes that were already returned from the writer's stdio buffer, and should appear in the file at `offset`.
    ahead: Vec<u8>,
}

impl Tail {
    pub fn new(file: File) -> Self {
        Self { file, offset: 0, mark: Vec::new(), ahead: Vec::new() }
    }

    pub fn length(&self) -> u64 {
        self.file.metadata().map_or(self.offset, |metadata| metadata.len())
    }

    /// Reads the next piece, or returns `None` once everything up to `length` has been returned.
    pub fn next(&mut self, length: u64) -> Option<Piece> {
        let behind = length.saturating_sub(self.offset);
        // The first piece is always read, since it may hold a header.
        if self.offset > 0 && behind > 0 {
            let data = match rustix::fs::seek(&self.file, SeekFrom::Data(self.offset)) {
                Err(rustix::io::Errno::NXIO) => length,
                found => found.unwrap_or(self.offset).min(length),
            };
            if data > self.offset {
                return Some(self.jump(data, Piece::Gap("it has a hole")));
            } else if behind > MAX_BACKLOG {
                return Some(self.jump(length - MAX_BACKLOG, Piece::Gap("only its last 256 MiB are read")));
            }
        }
        let mut bytes = vec![0; self.mark.len() + behind.min(PIECE_BYTES) as usize];
        let is_read = self.file.read_exact_at(&mut bytes, self.offset - self.mark.len() as u64).is_ok();
        if !is_read && self.offset == 0 {
            return None;
        } else if !is_read || !bytes.starts_with(&self.mark) || length < self.offset {
            return Some(self.jump(0, Piece::Rewritten));
        }
        let new = bytes.split_off(self.mark.len());
        let seen = self.ahead.len().min(new.len());
        if new[..seen] != self.ahead[..seen] {
            return Some(self.jump(self.offset, Piece::Gap("several writers have written to it at once")));
        }
        self.ahead.drain(..seen);
        self.offset += new.len() as u64;
        self.mark.extend_from_slice(&new[new.len().saturating_sub(MARK_BYTES)..]);
        self.mark.drain(..self.mark.len().saturating_sub(MARK_BYTES));
        (!new.is_empty()).then(|| Piece::Bytes(new[seen..].to_vec()))
    }

    fn jump(&mut self, to: u64, piece: Piece) -> Piece {
        self.offset = to;
        self.mark = Vec::new();
        self.ahead = Vec::new();
        piece
    }

    /// Returns the new part of `buffer`, the writer's stdio buffer as read after the file's end was reached. Returns
    /// `None` if the writer has written to the file in between.
    pub fn unflushed(&mut self, buffer: &[u8]) -> Option<Vec<u8>> {
        let new = buffer.strip_prefix(&self.ahead[..]).filter(|_| self.length() == self.offset)?;
        if self.ahead.is_empty() && !new.is_empty() && self.ends_with(buffer) {
            // The buffer has been written to the file, and the writer is about to empty it.
            return None;
        }
        self.ahead.extend_from_slice(new);
        Some(new.to_vec())
    }

    fn ends_with(&self, bytes: &[u8]) -> bool {
        let mut end = vec![0; bytes.len()];
        let start = self.offset.checked_sub(bytes.len() as u64);
        start.is_some_and(|start| self.file.read_exact_at(&mut end, start).is_ok()) && end == bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open() -> (File, Tail) {
        let file = tempfile::tempfile().unwrap();
        (file.try_clone().unwrap(), Tail::new(file))
    }

    fn pieces(tail: &mut Tail) -> Vec<Piece> {
        let length = tail.length();
        std::iter::from_fn(|| tail.next(length)).collect()
    }

    fn bytes(text: &str) -> Piece {
        Piece::Bytes(text.into())
    }

    #[test]
    fn notices_a_file_that_shrank_or_was_written_anew() {
        let (file, mut tail) = open();
        file.write_all_at(b"first", 0).unwrap();
        assert_eq!(pieces(&mut tail), [bytes("first")]);
        file.write_all_at(b"other and more", 0).unwrap();
        assert_eq!(pieces(&mut tail), [Piece::Rewritten, bytes("other and more")]);
        file.set_len(2).unwrap();
        assert_eq!(pieces(&mut tail), [Piece::Rewritten, bytes("ot")]);
    }

    #[test]
    fn gives_buffered_bytes_once() {
        let (file, mut tail) = open();
        assert_eq!((tail.unflushed(b"ab"), tail.unflushed(b"abc")), (Some(b"ab".into()), Some(b"c".into())));
        file.write_all_at(b"abcd", 0).unwrap();
        assert_eq!((tail.unflushed(b"abcd"), pieces(&mut tail)), (None, vec![bytes("d")]));
        assert_eq!((tail.unflushed(b"abcd"), tail.unflushed(b"e")), (None, Some(b"e".into())));
        file.write_all_at(b"x", 4).unwrap();
        assert!(matches!(pieces(&mut tail)[..], [Piece::Gap(_), Piece::Bytes(_)]));
    }

    #[test]
    fn passes_over_a_terabyte_of_nothing() {
        let (file, mut tail) = open();
        file.write_all_at(b"end", 1 << 40).unwrap();
        assert_eq!(pieces(&mut tail)[1..], [Piece::Gap("it has a hole"), bytes("end")]);
    }

    #[test]
    fn of_a_long_backlog_only_the_end_is_read() {
        let (file, mut tail) = open();
        file.write_all_at(&vec![b'x'; 2 * MAX_BACKLOG as usize], 0).unwrap();
        let pieces = pieces(&mut tail);
        assert!(matches!(pieces[1], Piece::Gap(why) if why.contains("only its last")));
        assert_eq!(pieces.len() as u64, 2 + MAX_BACKLOG / PIECE_BYTES);
    }
}
