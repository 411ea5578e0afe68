//! Builds a case's program, starts it and speaks to it.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::answers::Case;

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(180);
/// A server's driver needs a moment to shut the server down.
const TIME_TO_EXIT: Duration = Duration::from_secs(20);

fn root() -> &'static Path {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR"));
    corpus.ancestors().nth(2).unwrap_or(corpus)
}

/// The folder of the recordings that the replay test judges.
pub fn recordings() -> PathBuf {
    root().join("tests/corpus/recordings")
}

/// Builds the case's group of programs, unless that is up to date.
pub fn build(case: &Case) -> Result<()> {
    let status = Command::new(root().join("scripts/build-corpus")).arg(&case.build).status()?;
    ensure!(status.success(), "cannot build the group {}", case.build);
    Ok(())
}

/// What starts the case, once it is built.
pub fn command(case: &Case) -> Result<Command> {
    let mut words = case.command.split_whitespace();
    let mut command = Command::new(root().join(words.next().context("the command is empty")?));
    command.args(words).envs(&case.env).current_dir(root());
    // Cargo's would make the programs search its folders for their libraries.
    command.env_remove("LD_LIBRARY_PATH");
    Ok(command)
}

/// A running case. It ends when this is dropped.
pub struct Program {
    child: Child,
    lines: Receiver<String>,
    pid: u32,
}

impl Program {
    /// Returns once the program is ready.
    pub fn start(case: &Case) -> Result<Self> {
        let mut command = command(case)?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot start {}", case.command))?;

        let output = BufReader::new(child.stdout.take().context("the program has no output")?);
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));

        let mut program = Self { pid: child.id(), child, lines };
        let server = program.expect("ready")?;
        if !server.is_empty() {
            program.pid = server.parse().context("no pid follows `ready`")?;
        }
        Ok(program)
    }

    /// The process to look at: the program, or the server that it drives.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends a line, which also stops the growth, and waits until the program has acted on it.
    pub fn ask(&mut self, line: &str) -> Result<()> {
        writeln!(self.child.stdin.as_ref().context("the program has no input")?, "{line}")?;
        self.expect("done").map(drop)
    }

    /// The rest of the next line, which must begin with `word`.
    fn expect(&self, word: &str) -> Result<String> {
        let line = self.lines.recv_timeout(PATIENCE).with_context(|| format!("the program did not say `{word}`"))?;
        let rest = line.strip_prefix(word).with_context(|| format!("the program said {line:?}, not `{word}`"))?;
        Ok(rest.trim().to_owned())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.child.stdin.take();
        let start = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && start.elapsed() < TIME_TO_EXIT {
            std::thread::sleep(Duration::from_millis(20));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
