//! The programs in `tests/programs`, started and spoken to line by line.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver};

use memsampler_process::{Process, TargetMemory};

use super::{patience, wait_until};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Compiles `workloads.c` without frame pointers.
pub fn workloads(name: &str, flags: &[&str]) -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let mut compile = Command::new("cc");
    compile.args(["-O2", "-fomit-frame-pointer", "-fno-stack-clash-protection", "-U_FORTIFY_SOURCE", "-pthread"]);
    compile.args(["-Wall", "-Werror", "-Wl,--build-id", "-o"]).arg(&program).args(flags);
    assert!(compile.arg(format!("{ROOT}/tests/programs/native/workloads.c")).status().unwrap().success());
    program
}

/// Compiles a program of `tests/programs/faults`.
pub fn compile(source: &str, name: &str, flags: &[&str]) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("faults");
    std::fs::create_dir_all(&folder).unwrap();
    let source = format!("{ROOT}/tests/programs/faults/{source}.c");
    let mut command = Command::new("cc");
    command.args(["-O1", "-Wall", "-Werror", "-Wl,--build-id", &source, "-o"]).arg(folder.join(name)).args(flags);
    assert!(command.status().unwrap().success());
    folder.join(name)
}

pub fn samples(version: u32) -> PathBuf {
    format!("{ROOT}/target/samples/{version}").into()
}

pub fn dotnet_command(version: u32, scenario: &str) -> Command {
    let mut command = Command::new(samples(version).join("root/dotnet"));
    command.arg(samples(version).join("app/Shop.dll")).arg(scenario);
    // 16 MiB. The default follows the processor's cache, which would make the number of GCs depend on the machine.
    command.env("DOTNET_GCgen0size", "1000000");
    command
}

/// Each line of `input` as it comes.
pub fn lines_of(input: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        BufReader::new(input).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    receiver
}

pub struct Target {
    child: Child,
    lines: Receiver<String>,
    /// The child, or the process that it wraps.
    pub process: Process,
    /// The numbers after "ready".
    pub greeting: Vec<i64>,
}

impl Target {
    pub fn program() -> &'static Path {
        static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| workloads("workloads", &[]));
        &PROGRAM
    }

    pub fn native(arguments: &[&str]) -> Self {
        Self::start(Command::new(Self::program()).args(arguments))
    }

    pub fn dotnet(version: u32, scenario: &str) -> Self {
        Self::start(&mut dotnet_command(version, scenario))
    }

    /// Returns once the program is ready.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A Node.js that is killed leaves its stderr non-blocking, which would fail the harness if it shared that.
        let errors = lines_of(child.stderr.take().unwrap());
        std::thread::spawn(move || errors.iter().for_each(|line| eprintln!("{line}")));
        let lines = lines_of(child.stdout.take().unwrap());
        let process = Process::open(child.id()).unwrap();
        let mut target = Self { child, lines, process, greeting: Vec::new() };
        target.greeting = target.expect("ready");
        target
    }

    /// For a program under a wrapper that forks, such as `unshare`.
    pub fn inner(mut self) -> Self {
        let children = self.process.read_proc(&format!("task/{}/children", self.process.pid())).unwrap();
        self.process = Process::open(children.trim().parse().unwrap()).unwrap();
        self
    }

    pub fn pid(&self) -> String {
        self.process.pid().to_string()
    }

    pub fn send(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// The numbers in the next line, which must begin with `word`.
    pub fn expect(&mut self, word: &str) -> Vec<i64> {
        let line = self.lines.recv_timeout(patience()).expect("the target answers");
        let numbers = line.strip_prefix(word).unwrap_or_else(|| panic!("{line:?} instead of {word}"));
        numbers.split_whitespace().map(|number| number.parse().unwrap()).collect()
    }

    /// Has the workload run once.
    pub fn request(&mut self) -> Vec<i64> {
        self.send("");
        self.expect("done")
    }

    /// Sends `line` to a .NET sample, and gets its own count of malloc's bytes in use and the GC's committed bytes.
    pub fn truth(&mut self, line: &str) -> (i64, i64) {
        self.send(line);
        let numbers = self.expect("done");
        (numbers[0], numbers[1])
    }

    /// Closes its stdin, and waits for it to exit.
    pub fn finish(&mut self) -> ExitStatus {
        self.child.stdin.take();
        wait_until("the target exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    /// Whether the C library's code differs from its file, as it does under a probe.
    pub fn is_probed(&self) -> bool {
        let mappings = self.process.maps().unwrap();
        let code = mappings.iter().find(|mapping| mapping.executable && mapping.file_name() == "libc.so.6").unwrap();
        let mut in_memory = vec![0; code.size() as usize];
        self.process.memory().unwrap().read_exact(code.start, &mut in_memory).unwrap();
        let file = std::fs::read(&code.name).unwrap();
        // On arm64 the mapping begins with the symbol table, which the shim changes. The entry point comes after that.
        let start = u64::from_ne_bytes(file[24..32].try_into().unwrap()).max(code.offset);
        !file[start as usize..].starts_with(&in_memory[(start - code.offset) as usize..])
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        // A runtime that exits by itself removes its socket.
        self.child.stdin.take();
        if !self.process.wait_for_exit(std::time::Duration::from_secs(1)) {
            let _ = self.process.signal(rustix::process::Signal::KILL);
        }
        let _ = (self.child.kill(), self.child.wait());
    }
}
