//! Turns one file's entries into facts, each with the times between which it must have been written.

use std::time::{Duration, Instant};

use memsampler_facts::runtime::{CodeChange, CodeUpdate, RuntimeFact};
use memsampler_process::{Mapping, Process, now};

use super::entry::{Entry, Format};
use super::find::Found;
use super::names;
use super::stdio::Stream;
use super::tail::{Piece, Tail};
use crate::api::queue::Queue;

/// One perf map or jitdump that is being read.
pub(super) struct CodeList {
    identity: (u64, u64),
    tail: Tail,
    format: Box<dyn Format>,
    stream: Stream,
    reporter: Reporter,
    /// The round that is under way.
    round: Option<Round>,
    /// When the previous round began.
    looked_at: u64,
    grew: Instant,
    is_read_once: bool,
    is_done: bool,
}

/// One reading of the file, up to the length that it had when the round began.
#[derive(Clone, Copy)]
struct Round {
    /// The time just before `length` was measured. Bytes beyond `length` were written later.
    before: u64,
    length: u64,
    /// The time just after `length` was measured. All bytes up to `length` had been written by then.
    after: u64,
    has_grown: bool,
}

struct Reporter {
    path: String,
    /// Every entry that has not been read yet describes a change after this time.
    settled: u64,
    /// The time of the last fact. Facts are applied in order of time, so times must not go back within a file.
    latest: u64,
    /// Whether the file names any code whose address may later go to other code.
    may_reuse_addresses: bool,
    has_warned: bool,
}

impl CodeList {
    /// The file did not exist at the time `absent_at`.
    pub fn new(found: Found, format: impl Format + 'static, absent_at: u64) -> Self {
        let path = found.path;
        Self {
            identity: found.identity,
            tail: Tail::new(found.file),
            format: Box::new(format),
            stream: Stream::default(),
            reporter: Reporter { path, settled: absent_at, latest: 0, may_reuse_addresses: false, has_warned: false },
            round: None,
            looked_at: absent_at,
            grew: Instant::now(),
            is_read_once: false,
            is_done: false,
        }
    }

    /// Reads the file only up to its present end, because its later entries are about another process.
    pub fn once(self) -> Self {
        Self { is_read_once: true, ..self }
    }

    pub fn is(&self, found: &Found) -> bool {
        self.identity == found.identity
    }

    pub fn is_done(&self) -> bool {
        self.is_done
    }

    pub fn quiet_for(&self) -> Duration {
        self.grew.elapsed()
    }

    pub fn look_for_buffer(&mut self, process: &Process, mappings: &[Mapping]) {
        self.stream.look(process, mappings, self.identity);
    }

    /// Reads one piece, and says whether there may be more.
    pub fn read(&mut self, queue: &Queue) -> bool {
        let begin = || Round { before: now(), length: self.tail.length(), after: now(), has_grown: false };
        let round = self.round.take().unwrap_or_else(begin);
        match self.tail.next(round.length) {
            Some(Piece::Bytes(bytes)) => self.feed(&bytes, round.after, queue),
            Some(Piece::Gap(why)) => {
                self.format.skip_gap();
                self.reporter.report(Entry::Damage(why), round.after, queue);
            }
            Some(Piece::Rewritten) => {
                self.format.rewind();
                self.reporter.report(Entry::Damage("it was truncated or written anew"), now(), queue);
                // The file's length has changed.
                self.round = Some(Round { length: self.tail.length(), after: now(), ..round });
                return true;
            }
            None => {
                self.end_round(round, queue);
                return false;
            }
        }
        self.round = Some(Round { has_grown: true, ..round });
        true
    }

    fn feed(&mut self, bytes: &[u8], until: u64, queue: &Queue) {
        self.grew = Instant::now();
        self.format.feed(bytes, &mut |entry| self.reporter.report(entry, until, queue));
    }

    fn end_round(&mut self, round: Round, queue: &Queue) {
        self.is_done = self.is_read_once;
        let unflushed = match self.stream.unflushed() {
            Some(buffer) => buffer.and_then(|buffer| self.tail.unflushed(&buffer)),
            None => Some(Vec::new()),
        };
        // The writer changed its buffer while it was read, so the next round has to cover this round's time too.
        let Some(unflushed) = unflushed else { return };
        if !unflushed.is_empty() {
            self.feed(&unflushed, now(), queue);
        }
        match self.format.unfinished() {
            None => self.reporter.settled = round.before,
            // A writer that stops within an entry has a buffer, which it last emptied during this round.
            Some(range) if round.has_grown || !unflushed.is_empty() => {
                if let Some(range) = range {
                    self.reporter.send(None, now(), CodeChange::Gone(range), queue);
                }
                self.reporter.settled = self.looked_at;
            }
            Some(_) => {}
        }
        self.looked_at = round.before;
    }

    /// Withdraws the file's names, since it will not be read any more and they could become stale.
    pub fn abandon(mut self, queue: &Queue) {
        self.reporter.report(Entry::Damage("it could not be read to its end"), now(), queue);
    }

    pub fn finish(mut self, queue: &Queue) {
        if self.format.unfinished().is_some() {
            self.reporter.warn_once("its last entry is unfinished, or has no line end", queue);
        }
    }
}

impl Reporter {
    fn report(&mut self, entry: Entry, until: u64, queue: &Queue) {
        match entry {
            Entry::Code { range, label, time, lines } => {
                self.may_reuse_addresses = self.may_reuse_addresses || names::may_be_replaced(&label);
                let loaded = self.window(time, until).0;
                let (code, lines) = names::describe(&label, loaded, &range, lines);
                self.send(time, until, CodeChange::Listed(code, lines), queue);
            }
            Entry::Moved { from, to, time } => self.send(time, until, CodeChange::Moved { from, to }, queue),
            Entry::Malformed(line) => {
                queue.count_lost(1);
                self.warn_once(&format!("line {line} is not `START SIZE NAME`, with hexadecimal numbers"), queue);
            }
            Entry::Damage(why) => {
                queue.count_lost(1);
                self.warn_once(why, queue);
                if self.may_reuse_addresses {
                    self.send(None, until, CodeChange::Gone(0..u64::MAX), queue);
                }
            }
        }
    }

    /// The earliest and latest time at which an entry can have happened. Its own `time` is ignored if it is 0 or after
    /// `until`, since it must then be from another clock.
    fn window(&self, time: Option<u64>, until: u64) -> (u64, u64) {
        let (since, until) =
            time.filter(|time| (1..=until).contains(time)).map_or((self.settled, until), |time| (time, time));
        (since.max(self.latest), until.max(self.latest))
    }

    fn send(&mut self, time: Option<u64>, until: u64, change: CodeChange, queue: &Queue) {
        let (since, until) = self.window(time, until);
        self.latest = since;
        queue.push(RuntimeFact::CodeUpdate(CodeUpdate { since, until, change }));
    }

    /// Warns once per file. The warning never quotes the file, since the target could have made it a link to a secret.
    fn warn_once(&mut self, why: &str, queue: &Queue) {
        if !std::mem::replace(&mut self.has_warned, true) {
            queue.push(RuntimeFact::Warning(format!("some names from {} are missing: {why}", self.path)));
        }
    }
}
