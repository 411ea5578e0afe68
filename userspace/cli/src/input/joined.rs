//! Tells where a second file begins in files that were joined, as by `cat`.

use std::io::{self, BufRead, BufReader, Read};

use memchr::memmem;

const GZIP: &[u8] = b"\x1f\x8b\x08";
/// The bytes that are kept between reads. No signature is longer than this.
const OVERLAP: usize = 32;
/// How far past the end of the first file to look for another.
const MAX_SEARCHED: u64 = 64 << 20;

/// How a recording begins, and each version of a runtime's trace.
fn signatures() -> impl Iterator<Item = &'static [u8]> {
    let traces = memsampler_runtimes::trace::formats().flat_map(|format| format.long_signatures.iter().copied());
    traces.chain([memsampler_recording::SIGNATURE.as_slice()])
}

/// Passes bytes on, and notes the signatures among them.
pub struct Scanner<R> {
    input: R,
    /// The last bytes, since a signature may lie across two reads.
    window: Vec<u8>,
    offset: u64,
    first_signature: Option<u64>,
}

/// What follows the place at which a reader has stopped.
pub enum TrailingData {
    Nothing,
    /// Another file begins at this offset.
    AnotherFile(u64),
    /// Bytes of no known format begin at this offset.
    Unknown(u64),
}

impl<R> Scanner<R> {
    pub fn new(input: R) -> Self {
        Self { input, window: Vec::new(), offset: 0, first_signature: None }
    }
}

impl<R: Read> Read for Scanner<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.offset += count as u64;
        if self.first_signature.is_none() {
            self.window.drain(..self.window.len().saturating_sub(OVERLAP));
            self.window.extend_from_slice(&buffer[..count]);
            let start = self.offset - self.window.len() as u64;
            let positions = signatures().flat_map(|signature| memmem::find_iter(&self.window, signature));
            self.first_signature = positions.map(|position| start + position as u64).filter(|&offset| offset > 0).min();
        }
        Ok(count)
    }
}

/// Looks at what follows the place where a reader stopped. The reader of a truncated file takes the start of the next
/// file for its own data, so unless the first `is_whole`, the next may begin among the bytes that were read. Inside a
/// whole file, a signature is only a part of some name or payload.
pub fn check_trailing_data(mut input: BufReader<Scanner<impl Read>>, is_whole: bool) -> io::Result<TrailingData> {
    let unread = input.fill_buf()?.len();
    let end = input.get_ref().offset - unread as u64;
    if !is_whole {
        io::copy(&mut input.by_ref().take(MAX_SEARCHED), &mut io::sink())?;
        return Ok(input.get_ref().first_signature.map_or(TrailingData::Nothing, TrailingData::AnotherFile));
    }
    let mut rest = Vec::new();
    input.take(MAX_SEARCHED).read_to_end(&mut rest)?;
    let next = signatures().filter_map(|signature| memmem::find(&rest, signature)).min();
    Ok(match next {
        _ if rest.is_empty() => TrailingData::Nothing,
        _ if rest.starts_with(GZIP) => TrailingData::AnotherFile(end),
        Some(position) => TrailingData::AnotherFile(end + position as u64),
        None => TrailingData::Unknown(end),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_is_found_across_reads_of_any_size() {
        for signature in signatures() {
            let bytes = [signature, &[7; 100], signature, &[7; 100]].concat();
            for size in 1..=bytes.len() {
                let rest =
                    check_trailing_data(BufReader::with_capacity(size, Scanner::new(&bytes[..])), false).unwrap();
                assert!(matches!(rest, TrailingData::AnotherFile(offset) if offset as usize == signature.len() + 100));
            }
        }
    }
}
