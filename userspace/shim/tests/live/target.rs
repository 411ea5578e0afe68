//! Builds and drives `programs/target.c`.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use memsampler_process::Process;
use memsampler_shim::{Counters, Interval, RuntimeLoad, Sampling, Shim, is_shim};
use tempfile::TempDir;

pub const EXACT: Sampling = Sampling { interval: Interval::Fixed(0), min_size: 0 };
pub const ADAPTIVE: Sampling = Sampling { interval: Interval::Adaptive, min_size: 0 };
/// What the command `each` does.
pub const EACH: Counters = Counters { samples: 9, weight: 4500, freed: 9, kept: 0 };

/// Ends a test that cannot run here.
macro_rules! need {
    (root) => {
        need!(rustix::process::geteuid().is_root(), "root")
    };
    ($condition:expr, $what:literal) => {
        if !$condition {
            return println!("SKIPPED: needs {}", $what);
        }
    };
}

/// A directory of compiled programs.
pub struct Build(TempDir);

impl Build {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn target(compiler: &str, flags: &str) -> Self {
        let build = Self::empty();
        build.compile(compiler, "target", &format!("-pthread -ldl {flags}"));
        build.compile(compiler, "plugin.so", "-shared -fPIC");
        build
    }

    pub fn compile(&self, compiler: &str, name: &str, flags: &str) -> PathBuf {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/live/programs").join(name).with_extension("c");
        let output = self.path().join(name);
        let mut command = Command::new(compiler);
        command.args(["-O1", "-fno-builtin", "-o"]).arg(&output).arg(source).args(flags.split_whitespace());
        // Debian's libgcc would otherwise bring in a helper that needs glibc.
        command.args(cfg!(target_arch = "aarch64").then_some("-mno-outline-atomics"));
        let outcome = command.output().unwrap();
        assert!(outcome.status.success(), "{}", String::from_utf8_lossy(&outcome.stderr));
        output
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn command(&self) -> Command {
        Command::new(self.path().join("target"))
    }
}

pub struct Target {
    pub process: Arc<Process>,
    child: Child,
    answers: RefCell<BufReader<ChildStdout>>,
    _build: Build,
}

impl Target {
    pub fn new() -> Self {
        Self::built_with("cc", "")
    }

    pub fn built_with(compiler: &str, flags: &str) -> Self {
        let build = Build::target(compiler, flags);
        Self::start(&mut build.command(), build)
    }

    pub fn start(command: &mut Command, build: Build) -> Self {
        let target = Self::spawn(command, build);
        target.await_answer();
        target
    }

    pub fn spawn(command: &mut Command, build: Build) -> Self {
        let mut child = command.current_dir(build.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = RefCell::new(BufReader::new(child.stdout.take().unwrap()));
        Self { process: Arc::new(Process::open(child.id()).unwrap()), child, answers, _build: build }
    }

    pub fn await_answer(&self) {
        let mut line = String::new();
        self.answers.borrow_mut().read_line(&mut line).unwrap();
        assert_eq!(line, "ok\n");
    }

    pub fn run(&self, command: &str) {
        self.child.stdin.as_ref().unwrap().write_all(format!("{command}\n").as_bytes()).unwrap();
        self.await_answer();
    }

    pub fn try_load(&self) -> anyhow::Result<Shim> {
        Shim::load(Arc::clone(&self.process), &|_| RuntimeLoad::NoRuntime)
    }

    pub fn armed(&self, sampling: Sampling) -> Shim {
        let mut shim = self.try_load().unwrap();
        shim.arm(sampling).unwrap();
        shim
    }

    /// What the shim reports while a command runs.
    pub fn count(&self, shim: &Shim, command: &str) -> Counters {
        let before = shim.counters().unwrap();
        self.run(command);
        let after = shim.counters().unwrap();
        Counters {
            samples: after.samples - before.samples,
            weight: after.weight - before.weight,
            freed: after.freed - before.freed,
            kept: after.kept - before.kept,
        }
    }

    /// The names of the shim's executable mappings.
    pub fn copies(&self) -> Vec<String> {
        let mappings = self.process.maps().unwrap().into_iter();
        mappings.filter(|mapping| is_shim(mapping) && mapping.executable).map(|mapping| mapping.name).collect()
    }

    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(self.process.proc_path("fd")).unwrap().count()
    }

    pub fn await_syscall(&self, number: libc::c_long) {
        wait_until(|| self.process.read_proc("syscall").unwrap().starts_with(&format!("{number} ")));
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

pub fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn is_installed(program: &str) -> bool {
    Command::new(program).arg("--version").output().is_ok()
}
