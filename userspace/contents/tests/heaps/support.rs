//! Starts a program, asks it for its own figures, and reads it from outside.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use memsampler_census::{Census, resident_runs};
use memsampler_contents::{Look, Request, look_at_process};
use memsampler_facts::contents::{Content, Contents};
use memsampler_facts::ledger::Ledger;
use memsampler_process::{Process, TargetView};

pub const MIB: u64 = 1 << 20;
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// A path from the root of the repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A file of `tests/programs/heaps`.
pub fn source(name: &str) -> PathBuf {
    in_repository("tests/programs/heaps").join(name)
}

/// A place for something that a test builds.
pub fn built(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("heaps-{name}"))
}

/// Runs a compiler.
#[track_caller]
pub fn build(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

/// What `scripts/install-runtimes` has installed under this name. Without it a test is skipped, but never under CI.
pub fn installed(name: &str) -> Option<PathBuf> {
    let path = in_repository("target/runtimes").join(name);
    if !path.exists() {
        assert!(std::env::var_os("CI").is_none(), "CI skips nothing, but there is no {name}");
        println!("SKIPPED: no {name}; run scripts/test");
    }
    path.exists().then_some(path)
}

/// A program that prints a line of `name=number` pairs when it is ready, and another for each line that it reads.
pub struct Program {
    child: Child,
    lines: Receiver<String>,
    pub process: Arc<Process>,
    /// The pairs of its last line.
    pub figures: BTreeMap<String, u64>,
}

impl Program {
    /// Returns once the program is ready.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A Node.js that is killed leaves its stderr non-blocking, which would fail the harness if it shared that.
        let errors = BufReader::new(child.stderr.take().unwrap());
        std::thread::spawn(move || errors.lines().map_while(Result::ok).for_each(|line| eprintln!("{line}")));
        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let process = Arc::new(Process::open(child.id()).unwrap());
        let mut program = Self { child, lines, process, figures: BTreeMap::new() };
        program.read_figures();
        program
    }

    /// Sends a line, and waits for the answer.
    pub fn ask(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.read_figures();
    }

    fn read_figures(&mut self) {
        let line = self.lines.recv_timeout(PATIENCE).expect("the program answers");
        let pairs = line.split_whitespace().filter_map(|pair| pair.split_once('='));
        self.figures = pairs.map(|(name, number)| (name.to_owned(), number.parse().unwrap())).collect();
    }

    pub fn ledger(&self) -> Ledger {
        Census::new(self.process.clone()).take().unwrap().ledger(|_| Vec::new())
    }

    /// What its heaps hold. The largest rows are printed, to be seen if the test fails.
    pub fn look(&self) -> Contents {
        self.look_with(&Request::default()).contents
    }

    pub fn look_with(&self, request: &Request<'_>) -> Look {
        let found = look_at_process(&self.process, request).unwrap();
        let Contents { rows, notes, unread, .. } = &found.contents;
        for row in rows.iter().take(25) {
            let Content { bytes, blocks, type_name, holder, .. } = row;
            println!("{bytes:>11} {blocks:>8} {type_name}: {:?} {}", row.root(), holder.join(" > "));
        }
        println!("{unread} bytes unread; {notes:?}");
        found
    }

    /// Calls `read` with the program as the readers of heaps see it.
    pub fn with_view<T>(&self, read: impl FnOnce(&TargetView<'_>) -> T) -> T {
        let mappings = self.process.smaps().unwrap();
        let resident = resident_runs(&self.process, &mappings).unwrap();
        let memory = self.process.memory().unwrap();
        read(&self.process.view(&memory, &mappings, &resident))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // A runtime that exits by itself removes its sockets and files.
        self.child.stdin.take();
        self.process.wait_for_exit(Duration::from_secs(1));
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn assert_near(found: u64, expected: u64, percent: u64, what: &str) {
    let is_near = found.abs_diff(expected) * 100 <= expected * percent;
    assert!(is_near, "{what}: {found} is not within {percent}% of {expected}");
}

/// The sum of some rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sum {
    pub bytes: u64,
    pub blocks: u64,
}

pub fn sum(contents: &Contents, is_wanted: impl Fn(&Content) -> bool) -> Sum {
    let rows = contents.rows.iter().filter(|row| is_wanted(row));
    rows.fold(Sum::default(), |sum, row| Sum { bytes: sum.bytes + row.bytes, blocks: sum.blocks + row.blocks })
}

/// The rows of the type with exactly this name, live or dead.
pub fn of_type(contents: &Contents, name: &str) -> Sum {
    sum(contents, |row| row.type_name == name)
}

/// The rows whose path has a step that contains each of `steps`, in that order.
pub fn held_by(contents: &Contents, steps: &[&str]) -> Sum {
    sum(contents, |row| {
        let mut path = row.holder.iter();
        steps.iter().all(|wanted| path.any(|step| step.contains(wanted)))
    })
}
