//! Recordings that are made up, so that every answer is known exactly.

use std::process::Output;

use memsampler_facts::SECOND;
use memsampler_recording::schema::*;
use memsampler_recording::{Chunk, Recording};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::support::memsampler;

pub type Labels<'a> = &'a [(&'a str, &'a str)];

pub struct Made {
    pub recording: Recording,
    /// Moves every address and line, as another build does.
    pub shift: u32,
    stacks: u32,
    label_sets: u32,
}

impl Made {
    /// Ten seconds of a process in which nothing was watched.
    pub fn unwatched() -> Self {
        let mut made = Self { recording: Recording::default(), shift: 0, stacks: 0, label_sets: 0 };
        made.chunk(Chunk::Process(Process { id: 1, pid: 7, comm: "shop".into(), ..Process::default() }));
        for end in (1..=10).map(|second| second * SECOND) {
            made.chunk(Chunk::Interval(Interval { process: 1, start: end - SECOND, end, ..Interval::default() }));
        }
        made
    }

    /// The same with malloc watched throughout.
    pub fn new() -> Self {
        let mut made = Self::unwatched();
        made.mark(0, Event::MALLOC_WATCHED);
        made
    }

    /// What `memsampler heap` writes, before its objects.
    pub fn heap() -> Self {
        let mut made = Self::unwatched();
        made.recording.header.is_snapshot = true;
        made.snapshot(1);
        made
    }

    pub fn chunk(&mut self, chunk: Chunk) {
        self.recording.add(chunk).unwrap();
    }

    pub fn record(&mut self) -> &mut memsampler_recording::ProcessRecord {
        self.recording.processes.get_mut(&1).unwrap()
    }

    pub fn mark(&mut self, second: u64, name: &str) {
        self.record().timeline.events.push(Event { time: second * SECOND, name: name.into(), ..Event::default() });
    }

    /// Begins the snapshot to which `gc-live` is added.
    pub fn snapshot(&mut self, second: u64) {
        self.chunk(Chunk::HeapSnapshot(HeapSnapshot { process: 1, time: second * SECOND, ..HeapSnapshot::default() }));
    }

    /// From the root. A frame reads `[note]`, `=data`, `file!native` or `managed`, which gets line 12 of Cart.cs.
    pub fn stack(&mut self, names: &[&str]) -> u32 {
        for (depth, name) in names.iter().enumerate() {
            let tables = &self.recording.tables;
            let mut modules = Vec::new();
            let offset = u64::from(4096 + self.shift);
            let named =
                |kind: FrameKind, name: &str| Frame { kind: kind.into(), name: name.into(), ..Frame::default() };
            let frame = match (name.strip_prefix('='), name.split_once('!')) {
                _ if name.starts_with('[') => named(FrameKind::Note, name),
                (Some(data), _) => named(FrameKind::Data, data),
                (_, Some((file, function))) => {
                    modules.push(Module { path: format!("/usr/lib/{file}"), ..Module::default() });
                    Frame { module: tables.modules().len() as u32 + 1, offset, ..named(FrameKind::Native, function) }
                }
                _ => Frame {
                    file: "/src/Cart.cs".into(),
                    line: 12 + self.shift,
                    offset,
                    ..named(FrameKind::Managed, name)
                },
            };
            let stack_callers = vec![if depth == 0 { 0 } else { self.stacks }];
            let stack_frames = vec![tables.frames().len() as u32 + 1];
            let frames = vec![frame];
            self.chunk(Chunk::Definitions(Definitions {
                modules,
                frames,
                stack_callers,
                stack_frames,
                ..Default::default()
            }));
            self.stacks += 1;
        }
        self.stacks
    }

    pub fn labels(&mut self, labels: Labels<'_>) -> u32 {
        let label_sets = vec![LabelSet { labels: labels.iter().map(|(key, text)| Label::new(*key, *text)).collect() }];
        self.chunk(Chunk::Definitions(Definitions { label_sets, ..Definitions::default() }));
        self.label_sets += 1;
        self.label_sets
    }

    /// Adds ten objects that come to `value`, evenly over the ten seconds.
    pub fn add(&mut self, metric: Metric, stack: &[&str], labels: Labels<'_>, value: i64) -> &mut Self {
        let stack = self.stack(stack);
        let labels = self.labels(labels);
        for second in 1..=10 {
            self.row(metric, second, (stack, labels), [value / 10, 1000, 1], 0.0);
        }
        self
    }

    /// Adds samples of small live blocks, each of which stands for `weight` bytes.
    pub fn sampled(&mut self, stack: &[&str], samples: i64, weight: i64) -> &mut Self {
        let stack = self.stack(stack);
        let value = samples * weight;
        for metric in [Metric::MallocLive, Metric::MallocTotal] {
            self.row(metric, 1, (stack, 0), [value, value * 10, samples], value as f64 * (weight - 100) as f64);
        }
        self
    }

    fn row(&mut self, metric: Metric, second: u32, (stack, labels): (u32, u32), amounts: [i64; 3], variance: f64) {
        let record = self.record();
        let changes = match record.heap_snapshots.last_mut().filter(|_| metric == Metric::GcLive) {
            Some(snapshot) => snapshot.retained.get_or_insert_default(),
            None => {
                let all = &mut record.intervals[second as usize - 1].changes;
                all.push(Changes::default());
                all.last_mut().unwrap()
            }
        };
        changes.metric = metric.into();
        changes.stacks.push(stack);
        changes.label_sets.push(labels);
        changes.born.push(second);
        changes.values.push(amounts[0]);
        changes.milli_objects.push(amounts[1]);
        changes.samples.push(amounts[2]);
        changes.variances.push(variance);
    }

    pub fn save(&self) -> Saved {
        let mut file = NamedTempFile::new().unwrap();
        self.recording.write_whole(&mut file).unwrap();
        Saved(file)
    }
}

/// A file for the command to read.
pub struct Saved(NamedTempFile);

impl Saved {
    pub fn with(contents: impl AsRef<[u8]>) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, contents).unwrap();
        Self(file)
    }

    pub fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn report(&self, options: &[&str]) -> Output {
        memsampler(&[&["report", self.path()], options].concat())
    }

    pub fn diff(&self, later: &Self, options: &[&str]) -> Output {
        memsampler(&[&["diff", self.path(), later.path()], options].concat())
    }
}

/// What a command that succeeded printed.
#[track_caller]
pub fn text(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn json(output: Output) -> Value {
    serde_json::from_str(&text(output)).unwrap()
}

/// Asserts that `text` has these pieces in this order, however it is wrapped and aligned.
#[track_caller]
pub fn assert_says(text: &str, pieces: &[&str]) {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    pieces.iter().fold(words.as_str(), |rest, piece| {
        rest.split_once(piece).unwrap_or_else(|| panic!("`{piece}` is missing from its place in\n{text}")).1
    });
}
