//! Jitdump files, as `tools/perf/Documentation/jitdump-specification.txt` in Linux describes them.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use memsampler_facts::AddrRange;
use memsampler_facts::runtime::CodePart;
use memsampler_facts::text::printable;

use crate::api::cursor::Cursor;
use crate::jit::entry::{self, Entry, Format};

const MAGIC: u32 = 0x4a69_5444;
const HAS_OWN_CLOCK: u64 = 1;
const FILE_HEADER: usize = 40;
const RECORD_HEADER: usize = 16;
/// A load record up to its name.
const LOAD_HEADER: usize = 56;
const LOAD: u32 = 0;
const MOVE: u32 = 1;
const LINES: u32 = 2;
/// The format defines five kinds of record. Unknown kinds up to this are skipped, and a higher one means damage.
const MAX_KIND: u32 = 31;
const MAX_RECORD: usize = 256 << 20;
const MAX_LABEL: usize = 16 << 10;
/// A larger table of lines is passed over.
const MAX_LINES_RECORD: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum State {
    AtStart,
    InSync,
    /// The parser has lost its place, and is searching for the next load record.
    Lost,
    /// The file is of no use.
    Refused,
}

pub(crate) struct Jitdump {
    has_our_clock: bool,
    has_times: bool,
    state: State,
    pid: u32,
    /// The bytes that have not been used yet.
    held: Vec<u8>,
    /// How much of what comes next is of no interest, such as machine code.
    to_skip: usize,
    /// The last table of lines, with the address of its code. Such a table comes before the code's load record.
    lines: Option<(u64, Vec<CodePart>)>,
}

struct Load {
    pid: u32,
    range: AddrRange,
    /// Room for the name, its NUL and any padding.
    label_bytes: usize,
}

impl Load {
    fn parse(record: &[u8]) -> Option<Self> {
        let mut cursor = Cursor::new(record);
        let size = cursor.u32().filter(|&kind| kind == LOAD).and(cursor.u32())? as usize;
        let pid = cursor.skip(8)?.u32()?;
        let start = cursor.skip(12)?.u64()?;
        let code_size = cursor.u64()?;
        let range = entry::range(start, code_size).filter(|_| size <= MAX_RECORD)?;
        let label_bytes = size.checked_sub(LOAD_HEADER + code_size as usize).filter(|&bytes| bytes > 0)?;
        Some(Self { pid, range, label_bytes })
    }
}

impl Jitdump {
    /// Creates a parser. The file's timestamps are used only if the process `has_our_clock`.
    pub fn new(has_our_clock: bool) -> Self {
        Self {
            has_our_clock,
            has_times: false,
            state: State::AtStart,
            pid: 0,
            held: Vec::new(),
            to_skip: 0,
            lines: None,
        }
    }

    /// Parses the next item, and returns how many bytes to skip, which may be more than `bytes` holds. Returns `None`
    /// if it needs more input.
    fn step(&mut self, bytes: &[u8], emit: &mut dyn FnMut(Entry)) -> Option<usize> {
        match self.state {
            State::AtStart => self.read_header(bytes.get(..FILE_HEADER)?, emit),
            State::InSync => self.read_record(bytes, emit),
            State::Lost => {
                let is_load = |head: &[u8]| {
                    head[24..32] == head[32..40]
                        && head[16..20] == self.pid.to_le_bytes()
                        && Load::parse(head).is_some_and(|load| load.label_bytes <= MAX_LABEL && !load.range.is_empty())
                };
                let found = bytes.windows(LOAD_HEADER).position(is_load);
                self.state = if found.is_some() { State::InSync } else { State::Lost };
                found.or(bytes.len().checked_sub(LOAD_HEADER).map(|last| last + 1))
            }
            State::Refused => Some(bytes.len()).filter(|&all| all > 0),
        }
    }

    fn read_header(&mut self, header: &[u8], emit: &mut dyn FnMut(Entry)) -> Option<usize> {
        let mut cursor = Cursor::new(header);
        let magic = cursor.u32()?;
        let version = cursor.u32()?;
        let size = cursor.u32()? as usize;
        self.pid = cursor.skip(8)?.u32()?;
        self.has_times = cursor.skip(8)?.u64()? & HAS_OWN_CLOCK == 0 && self.has_our_clock;
        let damage = match (magic, version, size) {
            (MAGIC, 1 | 2, FILE_HEADER..=MAX_RECORD) => None,
            (MAGIC, 3.., _) => Some("it is of a newer version than memsampler knows"),
            _ => Some("it does not begin as a jitdump does"),
        };
        self.state = damage.map_or(State::InSync, |_| State::Refused);
        if let Some(damage) = damage {
            emit(Entry::Damage(damage));
        }
        Some(if damage.is_some() { FILE_HEADER } else { size })
    }

    fn read_record(&mut self, bytes: &[u8], emit: &mut dyn FnMut(Entry)) -> Option<usize> {
        let mut cursor = Cursor::new(bytes);
        let kind = cursor.u32()?;
        let size = cursor.u32()? as usize;
        let time = cursor.u64()?;
        let time = self.has_times.then_some(time);
        let is_sound = match kind {
            _ if kind > MAX_KIND || !(RECORD_HEADER..=MAX_RECORD).contains(&size) => false,
            LOAD => match Load::parse(bytes.get(..LOAD_HEADER)?) {
                Some(load) => {
                    let label = bytes.get(LOAD_HEADER..LOAD_HEADER + load.label_bytes.min(MAX_LABEL))?;
                    self.load(load, label, time, emit);
                    true
                }
                None => false,
            },
            MOVE => {
                let pid = cursor.u32()?;
                let from = cursor.skip(12)?.u64()?;
                let to = cursor.u64()?;
                let code_size = cursor.u64()?;
                let from = entry::range(to, code_size).and(entry::range(from, code_size)).filter(|_| size >= 56);
                if let Some(from) = from.clone().filter(|from| pid == self.pid && !from.is_empty()) {
                    emit(Entry::Moved { from, to, time });
                }
                from.is_some()
            }
            LINES => {
                self.lines = if size <= MAX_LINES_RECORD { parse_lines(bytes.get(RECORD_HEADER..size)?) } else { None };
                true
            }
            _ => true,
        };
        if !is_sound {
            emit(Entry::Damage("a record is damaged"));
            self.state = State::Lost;
            self.lines = None;
        }
        Some(if is_sound { size } else { 1 })
    }

    fn load(&mut self, load: Load, label: &[u8], time: Option<u64>, emit: &mut dyn FnMut(Entry)) {
        let lines = self.lines.take().filter(|(start, _)| *start == load.range.start).unwrap_or_default().1;
        // A forked child may write to its parent's file.
        if load.pid == self.pid && !load.range.is_empty() {
            let label = String::from_utf8_lossy(label.split(|&byte| byte == 0).next().unwrap_or(label)).into_owned();
            emit(Entry::Code { range: load.range, label, time, lines });
        }
    }
}

/// A table with any flaw gives no lines at all.
fn parse_lines(record: &[u8]) -> Option<(u64, Vec<CodePart>)> {
    let mut cursor = Cursor::new(record);
    let start = cursor.u64()?;
    let count = cursor.u64()?;
    let mut parts = Vec::<CodePart>::new();
    let mut last = None::<(&[u8], Arc<str>)>;
    for _ in 0..count {
        let offset = u32::try_from(cursor.u64()?.checked_sub(start)?).ok()?;
        let line = cursor.u32()?;
        let length = cursor.skip(4)?.rest().iter().position(|&byte| byte == 0)?;
        let path = &cursor.bytes(length + 1)?[..length];
        // A path of the single byte 0xff means the same file as in the previous entry.
        let known = last.take().filter(|(known, _)| path == *known || path == [0xff]);
        let new = || Some((path, printable(str::from_utf8(path).ok()?.to_owned()).into()));
        let (_, file) = last.insert(known.or_else(new)?);
        parts.push(CodePart { offset, source: (line > 0).then(|| (file.clone(), line)) });
    }
    parts.sort_by_key(|part| part.offset);
    Some((start, parts))
}

impl Format for Jitdump {
    fn feed(&mut self, bytes: &[u8], emit: &mut dyn FnMut(Entry)) {
        let mut held = std::mem::take(&mut self.held);
        held.extend_from_slice(bytes);
        let mut at = self.to_skip;
        while let Some(used) = held.get(at..).and_then(|rest| self.step(rest, emit)) {
            at += used;
        }
        self.to_skip = at.saturating_sub(held.len());
        self.held = held.get(at..).unwrap_or_default().to_vec();
    }

    fn skip_gap(&mut self) {
        self.held = Vec::new();
        self.to_skip = 0;
        self.lines = None;
        self.state = if matches!(self.state, State::InSync | State::Lost) { State::Lost } else { State::Refused };
    }

    fn rewind(&mut self) {
        *self = Self::new(self.has_our_clock);
    }

    fn unfinished(&self) -> Option<Option<AddrRange>> {
        let is_within =
            matches!(self.state, State::AtStart | State::InSync) && (self.to_skip > 0 || !self.held.is_empty());
        is_within.then(|| Load::parse(&self.held).filter(|load| load.pid == self.pid).map(|load| load.range))
    }
}

/// Parses any bytes as a jitdump.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    entry::fuzz(|| Jitdump::new(true), bytes);
}
