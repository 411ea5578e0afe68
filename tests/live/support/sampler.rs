//! Running memsampler, and reading its reports.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::mpsc::Receiver;

use memsampler_process::Process;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::target::lines_of;
use super::{Target, patience, wait_until};

pub const MEMSAMPLER: &str = env!("CARGO_BIN_EXE_memsampler");
pub const EXACT: &[&str] = &["--malloc", "probe", "--sample-interval", "0"];

pub fn memsampler(arguments: &[&str]) -> Output {
    Command::new(MEMSAMPLER).args(arguments).output().unwrap()
}

#[track_caller]
pub fn report(path: &Path, options: &[&str]) -> String {
    let output = memsampler(&[&["report", path.to_str().unwrap()], options].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A memsampler that is attached.
pub struct Sampler {
    pub child: Child,
    pub process: Process,
    messages: Receiver<String>,
    stderr: String,
    folder: Option<TempDir>,
}

impl Sampler {
    pub fn attach(target: &Target, options: &[&str]) -> Self {
        Self::record(&mut Command::new(MEMSAMPLER), &[&["--pid", &target.pid()], options].concat())
    }

    /// Adds `-o` and `arguments` to `command`.
    pub fn record(command: &mut Command, arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut sampler = Self::start(command.arg("-o").arg(folder.path().join("test.msrec")).args(arguments));
        sampler.folder = Some(folder);
        sampler
    }

    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let messages = lines_of(child.stderr.take().unwrap());
        let process = Process::open(child.id()).unwrap();
        let mut sampler = Self { child, process, messages, stderr: String::new(), folder: None };
        sampler.wait_for_message("attached");
        sampler
    }

    /// The file that [`Self::record`] has it write.
    pub fn path(&self) -> PathBuf {
        self.folder.as_ref().unwrap().path().join("test.msrec")
    }

    /// Waits for a line on stderr that begins with `start`.
    pub fn wait_for_message(&mut self, start: &str) {
        self.wait_for_lines(start, 1, |line| line.starts_with(start));
    }

    /// Waits until `count` lines on stderr have passed `test`, and returns the last of them.
    pub fn wait_for_lines(&mut self, what: &str, count: usize, test: impl Fn(&str) -> bool) -> String {
        loop {
            if let Some(line) = self.stderr.lines().filter(|line| test(line)).nth(count - 1) {
                return line.to_owned();
            }
            let line =
                self.messages.recv_timeout(patience()).unwrap_or_else(|_| panic!("no {what:?} in:\n{}", self.stderr));
            self.stderr += &(line + "\n");
        }
    }

    /// Presses Ctrl-C.
    pub fn stop(self) -> Run {
        self.process.signal(Signal::INT).unwrap();
        let run = self.wait();
        assert!(run.status.success(), "{}", run.stderr);
        run
    }

    pub fn wait(mut self) -> Run {
        self.child.stdin.take();
        let mut output = self.child.stdout.take().unwrap();
        let reader = std::thread::spawn(move || {
            let mut text = String::new();
            output.read_to_string(&mut text).map(|_| text).unwrap()
        });
        wait_until("memsampler exits", || self.child.try_wait().unwrap().is_some());
        let stderr = self.messages.iter().fold(self.stderr.clone(), |all, line| all + &line + "\n");
        Run { status: self.child.wait().unwrap(), stdout: reader.join().unwrap(), stderr, folder: self.folder.take() }
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// A memsampler that has ended.
pub struct Run {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    folder: Option<TempDir>,
}

impl Run {
    /// Records one request to `target`.
    pub fn of_request(target: &mut Target, options: &[&str]) -> Self {
        let sampler = Sampler::attach(target, options);
        target.request();
        sampler.stop()
    }

    /// For known answers that need every stack. A stalled machine can cost some, and a run that says so is repeated.
    pub fn lossless(record: impl Fn() -> Self) -> Self {
        let losses =
            ["lost_events", "lost_stacks", "truncated_stacks", "lost_runtime_events", "unnamed_managed_frames"];
        Self::without(&losses, record)
    }

    /// The same for some kinds of loss.
    pub fn without(losses: &[&str], record: impl Fn() -> Self) -> Self {
        let is_lossless = |run: &Self| {
            let quality = &run.json()["quality"];
            println!("{quality}");
            losses.iter().all(|loss| quality[loss] == 0)
        };
        (0..2).map(|_| record()).find(is_lossless).unwrap_or_else(record)
    }

    pub fn path(&self) -> PathBuf {
        self.folder.as_ref().unwrap().path().join("test.msrec")
    }

    pub fn report(&self, options: &[&str]) -> String {
        report(&self.path(), options)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.report(&["--format", "json"])).unwrap()
    }

    pub fn folded(&self, metric: &str) -> Folded {
        self.folded_with(&["--metric", metric])
    }

    pub fn folded_with(&self, options: &[&str]) -> Folded {
        Folded::of(&self.path(), options)
    }
}

/// Stacks from root to leaf, with their values.
#[derive(Debug)]
pub struct Folded(pub Vec<(Vec<String>, i64)>);

impl Folded {
    pub fn of(path: &Path, options: &[&str]) -> Self {
        Self::parse(&report(path, &[&["--format", "folded"], options].concat()))
    }

    pub fn parse(text: &str) -> Self {
        let parse = |line: &str| {
            let (stack, value) = line.rsplit_once(' ').unwrap();
            (stack.split(';').map(str::to_owned).collect(), value.parse().unwrap())
        };
        Self(text.lines().map(parse).collect())
    }

    pub fn sum_where(&self, test: impl Fn(&[String]) -> bool) -> i64 {
        self.0.iter().filter(|(stack, _)| test(stack)).map(|(_, value)| value).sum()
    }

    pub fn total(&self) -> i64 {
        self.sum_where(|_| true)
    }

    /// The stacks in which `frames` come in this order, with nothing between them.
    pub fn through(&self, frames: &[&str]) -> Self {
        let has_frames = |stack: &[String]| stack.windows(frames.len()).any(|window| window == frames);
        Self(self.0.iter().filter(|(stack, _)| has_frames(stack)).cloned().collect())
    }

    pub fn sum(&self, frame: &str) -> i64 {
        self.through(&[frame]).total()
    }

    /// Asserts that `percent` of the value is in stacks that reach their root and name every managed frame.
    #[track_caller]
    pub fn assert_whole_and_named(&self, percent: i64) {
        let flaws = ["[truncated]", "[stack lost]", "[jit]+", ".dll+0x"];
        let is_flawed = |stack: &[String]| stack.iter().any(|frame| flaws.iter().any(|flaw| frame.contains(flaw)));
        let mut flawed: Vec<_> = self.0.iter().filter(|(stack, _)| is_flawed(stack)).collect();
        flawed.sort_by_key(|(_, value)| -value);
        let value = self.sum_where(is_flawed);
        let total = self.total();
        let worst = flawed.iter().take(3).map(|(stack, value)| {
            let at = stack.iter().position(|frame| is_flawed(std::slice::from_ref(frame))).unwrap();
            format!("{value} at {:?}", &stack[at.saturating_sub(1)..stack.len().min(at + 4)])
        });
        let message = format!("{value} of {total} is flawed: {}", worst.collect::<Vec<_>>().join(", "));
        println!("{message}");
        assert!(value * 100 <= total * (100 - percent), "{message}");
    }
}
