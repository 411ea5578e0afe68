//! Perf maps that a runtime already writes: one `START SIZE NAME` line for each body of code.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use memsampler_facts::runtime::{Code, RuntimeFact};

use crate::dotnet::{self, Environment};
use crate::runtime::{Progress, Runtime, SHORT_TICK, Search, TICK, Target};

const BYTES_PER_POLL: usize = 256 << 10;
const MAX_LINE: usize = 16 << 10;
/// How long a long file may hold up the attach, and the finish.
const FIRST_READ: Duration = Duration::from_secs(2);
const LAST_READ: Duration = Duration::from_millis(500);
/// Start times and modification times are both rounded to clock ticks.
const CLOCK_SLACK: Duration = Duration::from_millis(30);

pub(crate) struct PerfMap {
    target: Target,
    search: Search,
    began: Instant,
    reader: Option<Reader>,
}

impl PerfMap {
    pub fn new(target: Target) -> Self {
        Self { search: Search::new(&target), target, began: Instant::now(), reader: None }
    }

    /// Opens the map, or the file that has replaced it.
    fn look(&mut self) {
        let Some((file, metadata)) = self.find() else { return };
        let identity = (metadata.dev(), metadata.ino());
        if self.reader.as_ref().is_none_or(|reader| reader.identity != identity) {
            let time = self.reader.as_ref().map_or(0, |reader| reader.time);
            self.reader = Some(Reader { file, identity, offset: 0, time, lines: Lines::default() });
        }
    }

    fn find(&self) -> Option<(File, Metadata)> {
        let process = &self.target.process;
        let status = process.status().ok()?;
        let started = SystemTime::now().checked_sub(process.age().ok()? + CLOCK_SLACK)?;
        let environment = Environment::read(process);
        let mut directories = environment.knob("PerfMapJitDumpPath").into_iter().chain(["/tmp"]);
        directories.find_map(|directory| {
            let path = Path::new(directory).join(format!("perf-{}.map", status.own_pid));
            let file = environment.absolute(process, &path).iter().find_map(|path| process.open_file(path).ok())?;
            let metadata = file.metadata().ok()?;
            is_own(metadata.uid(), metadata.modified().ok()?, status.uid, started).then_some((file, metadata))
        })
    }

    /// Whether there is more to read.
    fn read(&mut self) -> bool {
        let queue = &self.target.queue;
        // Unlike a stream, a file can wait for the consumer.
        let Some(reader) = self.reader.as_mut().filter(|_| !queue.is_crowded()) else { return false };
        reader.read(|entry| match entry {
            Some(code) => queue.push(RuntimeFact::CodeLoaded(code)),
            None => queue.count_lost(1),
        })
    }
}

/// Anyone can write to `/tmp`, and an earlier process with the same pid may have left its map there.
fn is_own(owner: u32, modified: SystemTime, user: u32, started: SystemTime) -> bool {
    (owner == user || owner == 0) && modified >= started
}

impl Runtime for PerfMap {
    fn poll(&mut self, is_named: bool) -> Progress {
        if is_named {
            return Progress::IDLE;
        }
        let is_sought = self.reader.is_none() && self.search.is_eager();
        if self.search.take_turn() || is_sought {
            self.look();
        }
        let has_more = self.read();
        Progress {
            is_pending: has_more && self.began.elapsed() < FIRST_READ,
            gives_names: self.reader.is_some(),
            pause: match self.reader {
                Some(_) if has_more => SHORT_TICK,
                Some(_) => TICK,
                None => self.search.pause().max(SHORT_TICK),
            },
        }
    }

    fn look_again(&mut self) {
        self.search = Search::anew(&self.target);
    }

    fn finish(&mut self, is_named: bool) {
        if !is_named {
            self.look();
            let deadline = Instant::now() + LAST_READ;
            while self.read() && Instant::now() < deadline {}
        }
    }
}

struct Reader {
    file: File,
    identity: (u64, u64),
    offset: u64,
    /// When the file was last read to its end. Lines have no times, but what follows was written after this.
    time: u64,
    lines: Lines,
}

impl Reader {
    /// Gives `None` for each line that makes no sense, and says whether there is more.
    fn read(&mut self, mut emit: impl FnMut(Option<Code>)) -> bool {
        let now = memsampler_process::now();
        let Ok(length) = self.file.metadata().map(|metadata| metadata.len()) else { return false };
        if length < self.offset {
            (self.offset, self.lines) = (0, Lines::default());
        }
        let mut bytes = vec![0; (length - self.offset).min(BYTES_PER_POLL as u64) as usize];
        let Ok(count) = self.file.read_at(&mut bytes, self.offset) else { return false };
        self.offset += count as u64;
        self.lines.split(&bytes[..count], |line| {
            let line = line.trim_start_matches('\u{feff}').trim();
            if !line.is_empty() {
                emit(parse(line, self.time));
            }
        });
        if self.offset == length {
            self.time = now;
        }
        count > 0 && self.offset < length
    }
}

/// Holds back a line until its end has been written, and keeps only the start of a long one.
#[derive(Default)]
struct Lines(Vec<u8>);

impl Lines {
    fn split(&mut self, bytes: &[u8], mut emit: impl FnMut(&str)) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.0.extend_from_slice(&piece[..piece.len().min(MAX_LINE - self.0.len())]);
            if piece.ends_with(b"\n") {
                emit(&String::from_utf8_lossy(&self.0));
                self.0.clear();
            }
        }
    }
}

fn parse(line: &str, time: u64) -> Option<Code> {
    let hex = |text: &str| u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok();
    let (start, rest) = line.split_once([' ', '\t'])?;
    let (size, name) = rest.trim_start().split_once([' ', '\t'])?;
    let (start, size, name) = (hex(start)?, u32::try_from(hex(size)?).ok()?, name.trim_start());
    start.checked_add(size.into())?;
    let plain = || dotnet::names::Name { text: name.to_owned(), is_stub: false, is_dynamic: false };
    Some(dotnet::names::perf_map_entry(name).unwrap_or_else(plain).into_code(time, start, Some(size)))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn reader() -> (File, Reader) {
        let file = tempfile::tempfile().unwrap();
        (file.try_clone().unwrap(), Reader { file, identity: (0, 0), offset: 0, time: 0, lines: Lines::default() })
    }

    fn read_all(reader: &mut Reader) -> Vec<Option<Code>> {
        let mut entries = Vec::new();
        while reader.read(|entry| entries.push(entry)) {}
        entries
    }

    fn names(reader: &mut Reader) -> Vec<String> {
        read_all(reader).into_iter().map(|entry| entry.map_or("lost".into(), |code| code.name)).collect()
    }

    #[test]
    fn reads_whole_lines_as_the_file_grows() {
        let (mut file, mut reader) = reader();
        file.write_all("\u{feff}0x10 8 JS:*f a.js:1\r\n\r\n\nnonsense\n20\t4  py::\x1bg\n30 2 ha".as_bytes()).unwrap();
        assert_eq!(names(&mut reader), ["JS:*f a.js:1", "lost", "py::?g"]);
        let before = reader.time;
        file.write_all(b"lf\nffffffffffffffff 8 wraps\n").unwrap();
        let half =
            Code { time: before, start: 0x30, size: Some(2), name: "half".into(), is_stub: false, is_dynamic: false };
        assert_eq!(read_all(&mut reader), [Some(half), None]);
        assert_ne!(before, 0);
    }

    #[test]
    fn cuts_a_long_line_and_carries_on() {
        let (mut file, mut reader) = reader();
        write!(file, "10 8 {}\n20 8 next\n", "x".repeat(2 * BYTES_PER_POLL)).unwrap();
        assert!(reader.read(|_| panic!("the line has not ended")));
        assert_eq!(reader.lines.0.len(), MAX_LINE);
        assert_eq!(names(&mut reader), ["x".repeat(crate::MAX_NAME), "next".into()]);
    }

    #[test]
    fn starts_again_when_the_file_is_truncated() {
        let (mut file, mut reader) = reader();
        file.write_all(b"10 8 first\n20 8 unfini").unwrap();
        assert_eq!(names(&mut reader), ["first"]);
        file.set_len(0).unwrap();
        file.write_all_at(b"10 8 again\n", 0).unwrap();
        assert_eq!(names(&mut reader), ["again"]);
    }

    #[test]
    fn trusts_only_a_fresh_file_of_the_user_or_root() {
        let (early, late) = (SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH + Duration::from_secs(1));
        assert!(is_own(1000, late, 1000, early) && is_own(0, late, 1000, early));
        assert!(!is_own(1001, late, 1000, early) && !is_own(1000, early, 1000, late));
    }
}
