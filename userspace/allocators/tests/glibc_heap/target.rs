//! Compiles and drives `heaps.c`.

use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use memsampler_allocators::heaps::{BlockListing, Heap, HeapReader};
use memsampler_process::{Mapping, Process, page_size};

const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;

pub static DYNAMIC: LazyLock<PathBuf> = LazyLock::new(|| compile("heaps.c", "dynamic", &[]));

/// `GLIBC_TEST_CFLAGS` adds flags, to build against another glibc.
pub fn compile(source: &str, name: &str, flags: &[&str]) -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let output = directory.join(format!("glibc-{name}"));
    let partial = directory.join(format!("{name}{}", std::process::id()));
    let status = Command::new("cc")
        .args(["-std=gnu11", "-O1", "-fno-builtin", "-pthread"])
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/glibc_heap").join(source))
        .args(flags)
        .args(std::env::var("GLIBC_TEST_CFLAGS").unwrap_or_default().split_whitespace())
        .arg("-o")
        .arg(&partial)
        .status();
    assert!(status.expect("cc is installed").success());
    // Another run of the tests may be executing the old file.
    std::fs::rename(partial, &output).expect("the directory is writable");
    output
}

/// What the target's own `mallinfo2` says.
#[derive(Debug, Default)]
pub struct Answer {
    pub in_use: u64,
    pub free: u64,
    pub mapped_blocks: u64,
    pub notes: Vec<u64>,
}

pub struct Target {
    child: Child,
    output: BufReader<ChildStdout>,
    reader: HeapReader,
    pub process: Process,
    pub answer: Answer,
}

impl Target {
    pub fn start(heap: &str, megabytes: u64, mode: &str) -> Self {
        Self::spawn(Command::new(&*DYNAMIC).args([heap, &megabytes.to_string(), mode]))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("the target starts");
        let output = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let process = Process::open(child.id()).expect("the target is alive");
        let mut target = Self { child, output, reader: HeapReader::default(), process, answer: Answer::default() };
        target.await_answer();
        target
    }

    /// `t` trims, `x` execs a 4 MB leak, and anything else only asks again.
    pub fn command(&mut self, letter: u8) {
        self.child.stdin.as_ref().expect("stdin is piped").write_all(&[letter]).expect("the target listens");
        self.await_answer();
    }

    fn await_answer(&mut self) {
        let mut line = String::new();
        self.output.read_line(&mut line).expect("the target answers");
        let numbers: Vec<u64> = line.split_whitespace().map(|word| word.parse().expect("a number")).collect();
        self.answer =
            Answer { in_use: numbers[0], free: numbers[1], mapped_blocks: numbers[2], notes: numbers[3..].to_vec() };
    }

    pub fn read(&mut self) -> Option<Heap> {
        let mappings = self.process.smaps().expect("the target is alive");
        let resident = resident_runs(&self.process, &mappings);
        let memory = self.process.memory().expect("the target is alive");
        self.reader.read(&self.process.view(&memory, &mappings, &resident)).pop()
    }

    pub fn blocks(&mut self) -> (Vec<Range<u64>>, BlockListing) {
        let mappings = self.process.smaps().expect("the target is alive");
        let resident = resident_runs(&self.process, &mappings);
        let memory = self.process.memory().expect("the target is alive");
        let view = self.process.view(&memory, &mappings, &resident);
        self.reader.read(&view);
        let mut blocks = Vec::new();
        let mut listings = self.reader.blocks(&view, &mut |block| {
            blocks.push(block);
            true
        });
        blocks.sort_by_key(|block| block.start);
        assert!(blocks.windows(2).all(|pair| pair[0].end <= pair[1].start));
        (blocks, listings.pop().expect("it uses glibc"))
    }

    pub fn resident_in(&self, ranges: &[Range<u64>]) -> u64 {
        let runs = resident_runs(&self.process, &self.process.smaps().expect("the target is alive"));
        let overlaps = runs.iter().flat_map(|run| {
            ranges.iter().map(|range| run.end.min(range.end).saturating_sub(run.start.max(range.start)))
        });
        overlaps.sum()
    }

    /// The pages that are mapped, even if only to the zero page, and the faults so far.
    pub fn footprint(&self) -> (Vec<Range<u64>>, u64) {
        let stat = self.process.stat().expect("the target is alive");
        let faults = [stat.minflt, stat.majflt];
        (resident_runs(&self.process, &self.process.smaps().expect("the target is alive")), faults.iter().sum())
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn resident_runs(process: &Process, mappings: &[Mapping]) -> Vec<Range<u64>> {
    let pagemap = process.open_proc("pagemap").expect("the target is alive");
    let page = page_size();
    let mut runs: Vec<Range<u64>> = Vec::new();
    for mapping in mappings.iter().filter(|mapping| mapping.accessible()) {
        let mut entries = vec![[0; 8]; (mapping.size() / page) as usize];
        pagemap.read_exact_at(entries.as_flattened_mut(), mapping.start / page * 8).expect("pagemap is readable");
        let pages = (mapping.start..).step_by(page as usize).zip(entries);
        // A page that compaction is moving shows as swapped for a moment.
        let in_ram = if mapping.usage.swap == 0 { PRESENT | SWAPPED } else { PRESENT };
        for (start, _) in pages.filter(|(_, entry)| u64::from_ne_bytes(*entry) & in_ram != 0) {
            match runs.last_mut() {
                Some(run) if run.end == start => run.end += page,
                _ => runs.push(start..start + page),
            }
        }
    }
    runs
}
