//! Python's, V8's and Go's frames, with no flags, against each runtime's own traceback at the same point.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use memsampler_recording::Recording;
use memsampler_recording::schema::{Frame, Metric};

use super::*;
use crate::support::{Sampler, installed, shared, wait_until};

/// Only the programs' own blocks get stacks, so that none is lost in a flood.
const LARGE_BLOCKS: &[&str] = &["--malloc", "probe", "--sample-interval", "0", "--min-size", "100000", "--no-contents"];

/// The stack of each size of block, leaf first.
struct Stacks(BTreeMap<i64, Vec<Frame>>);

impl Stacks {
    /// A recording that is still being written gives what it has so far.
    fn read(path: &Path) -> Self {
        let Ok(recording) = Recording::read(std::fs::File::open(path).unwrap()) else { return Self(BTreeMap::new()) };
        let intervals = recording.processes.values().flat_map(|process| &process.intervals);
        let changes = intervals.flat_map(|interval| &interval.changes);
        let mut stacks = BTreeMap::new();
        for changes in changes.filter(|changes| changes.metric() == Metric::MallocTotal) {
            for ((&stack, &bytes), &samples) in changes.stacks.iter().zip(&changes.values).zip(&changes.samples) {
                // Blocks that have one stack are summed, and the sizes rise in even steps.
                let first = bytes / samples - (samples - 1) * 500;
                let frames: Vec<Frame> = recording.tables.stack(stack).cloned().collect();
                stacks.extend((0..samples.min(4)).map(|index| (first + 1000 * index, frames.clone())));
            }
        }
        Self(stacks)
    }

    /// The names of a block's frames from the root on, as one text.
    fn names(&self, size: i64) -> String {
        Vec::from_iter(self.0[&size].iter().rev().map(|frame| frame.name.as_str())).join(" > ")
    }

    /// Compares the frames that are in `source` with those that the program has written to `file`.
    #[track_caller]
    fn assert_as_in(&self, file: &Path, source: &str, what: &str) -> Vec<i64> {
        let expected = std::fs::read_to_string(file).unwrap();
        let compare = |line: &str| {
            let (size, frames) = line.split_once(' ').unwrap();
            let size = size.parse().unwrap();
            let stack = self.0.get(&size).unwrap_or_else(|| panic!("{what}: no block for {line}"));
            // Go's own traceback leaves out the wrapper that a `go` statement makes.
            let is_wrapper = |frame: &Frame| frame.name.starts_with("main.main.");
            let own = stack.iter().filter(|frame| frame.file.ends_with(source) && !is_wrapper(frame));
            let name = |frame: &Frame| {
                if frame.name.starts_with("<anonymous") { "<anonymous>".into() } else { frame.name.clone() }
            };
            let found = Vec::from_iter(own.map(|frame| format!("{}:{}", name(frame), frame.line))).join(" ");
            assert_eq!(found, frames, "{what}: {size} has {}", self.names(size));
            assert!(!self.names(size).starts_with('['), "{what}: {}", self.names(size));
            size
        };
        expected.lines().map(compare).collect()
    }
}

/// Records each of the program's steps. Its code must stay until its names have been read, so each step waits for that.
fn record_steps(command: &mut Command) -> (Run, tempfile::NamedTempFile) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut target = Target::start(command.arg(file.path()));
    let sampler = Sampler::attach(&target, LARGE_BLOCKS);
    for _ in 0..target.greeting.first().copied().unwrap_or(1) {
        target.request();
        let expected = std::fs::read_to_string(file.path()).unwrap();
        let last: i64 = expected.lines().last().unwrap().split(' ').next().unwrap().parse().unwrap();
        wait_until("the step is recorded", || Stacks::read(&sampler.path()).0.contains_key(&last));
    }
    let run = sampler.stop();
    assert!(target.finish().success());
    tidy(&target.pid());
    (run, file)
}

#[track_caller]
fn assert_in_order(stack: &str, frames: &[&str]) {
    let mut rest = stack.split(" > ");
    assert!(frames.iter().all(|frame| rest.any(|found| found == *frame)), "no {frames:?} in {stack}");
}

fn check_python(interpreter: &Path, flags: &[&str]) {
    let what = format!("{} {flags:?}", interpreter.display());
    let (run, file) = record_steps(Command::new(interpreter).args(flags).arg(program("python/tracebacks.py")));
    let stacks = Stacks::read(&run.path());
    let sizes = stacks.assert_as_in(file.path(), "tracebacks.py", &what);
    assert_eq!((sizes.len(), warnings(&run)), (14, vec![]), "{what}");
    let through_c = sizes.iter().map(|&size| stacks.names(size)).find(|names| names.contains(" > compare > ")).unwrap();
    assert_in_order(&through_c, &["<module>", "request", "ffi_call", "compare", "ffi_call", "malloc"]);
    // A function that is freed at once may have no name, but never that of the next at its address.
    let total = run.folded("malloc-total");
    let sums = Vec::from_iter((100..160).map(|number| (number, total.sum(&format!("f{number}")) / 1024)));
    assert!(sums.iter().all(|&(number, kib)| kib == number || kib == 0), "{what}: {sums:?}");
    assert!(sums.iter().any(|&(_, kib)| kib > 0), "{what}");
}

fn on_each<T: Sync>(cases: &[T], check: impl Fn(&T) + Sync) {
    let Some(_machine) = shared() else { return };
    std::thread::scope(|scope| cases.iter().for_each(|case| _ = scope.spawn(|| check(case))));
}

fn check_pythons(names: &[&str]) {
    let interpreters: Vec<PathBuf> =
        names.iter().filter_map(|name| Some(installed(name)?.join("bin/python3"))).collect();
    on_each(&interpreters, |interpreter| check_python(interpreter, &[]));
}

#[test]
fn python_where_each_frame_is_an_object() {
    check_pythons(&["python3.9", "python3.10"]);
}

#[test]
fn python_where_calls_are_inlined() {
    check_pythons(&["python3.12", "python3.14"]);
}

#[test]
fn python_without_the_lock() {
    check_pythons(&["python3.13t", "python3.14t"]);
}

#[test]
fn python_stripped_and_with_trampolines() {
    let Some(with_trampolines) = installed("python") else { return };
    let cases = [(PathBuf::from("/usr/bin/python3"), &[][..]), (with_trampolines.join("bin/python3"), &["-X", "perf"])];
    on_each(&cases, |(interpreter, flags)| check_python(interpreter, flags));
}

fn check_node(node: &OsStr) {
    let flags =
        ["--allow-natives-syntax", "--expose-gc", "--compact-on-every-full-gc", "--no-concurrent-recompilation"];
    let (run, file) = record_steps(Command::new(node).args(flags).arg(program("node/tracebacks.js")));
    let stacks = Stacks::read(&run.path());
    let sizes = stacks.assert_as_in(file.path(), "tracebacks.js", &node.to_string_lossy());
    assert_eq!((sizes.len(), warnings(&run)), (30, vec![]));
    assert_in_order(&stacks.names(sizes[0]), &["uv_run", "takeStep", "handleOrder", "Cart", "calloc"]);
}

/// `MEMSAMPLER_NODES` names further programs, with colons between them.
#[test]
fn javascript_in_each_tier_and_in_a_worker() {
    let mut nodes: Vec<PathBuf> =
        ["node18", "node24"].iter().filter_map(|name| Some(installed(name)?.join("bin/node"))).collect();
    nodes.push("node".into());
    nodes.extend(std::env::var_os("MEMSAMPLER_NODES").iter().flat_map(std::env::split_paths));
    on_each(&nodes, |node| check_node(node.as_os_str()));
}

fn check_go(name: &str, compiler: &Path, flags: &[&str]) {
    let built = build(&format!("go-tracebacks-{name}"), |output| {
        let mut command = Command::new(compiler);
        command.args(["build", "-buildvcs=false", "-o"]).arg(output).args(flags).current_dir(program("go/tracebacks"));
        command.env("CGO_ENABLED", "1").env("CC", "cc").env_remove("GOROOT");
        command
    });
    let (run, file) = record_steps(&mut Command::new(built));
    let stacks = Stacks::read(&run.path());
    let sizes = stacks.assert_as_in(file.path(), "tracebacks/main.go", name);
    assert_eq!(sizes.len(), 5);
    if flags.is_empty() {
        let nested = ["main.handleOrder", "call_back", "main.onEvent", "call_back", "main.onEvent", "take", "malloc"];
        assert_in_order(&stacks.names(sizes[2]), &nested);
        assert_in_order(&stacks.names(sizes[4]), &["run_thread", "main.onEvent", "take"]);
    }
}

#[test]
fn go_across_cgo_and_back_through_callbacks() {
    let Some(oldest) = installed("go1.19") else { return };
    let stripped: &[&str] = &["-ldflags=-s -w"];
    let cases = [
        ("plain", "go".into(), &[][..]),
        ("stripped", "go".into(), stripped),
        ("oldest", oldest.join("bin/go"), stripped),
    ];
    on_each(&cases, |(name, compiler, flags): &(_, PathBuf, _)| check_go(name, compiler, flags));
}
