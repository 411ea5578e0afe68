//! Scores memsampler's verdicts on the corpus. docs/internals/corpus.md has the method.

mod keep;
mod options;
mod table;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use memsampler_corpus::{Case, Program, Report, build, cases, judge, judge_late};

use crate::shell::{command, is_root, root, run};
use options::Options;
use table::Row;

pub const USAGE: &str = "cargo xtask score [--binary PATH] [--late] [--jobs N] [--keep DIR] [--replay DIR] [NAME...]";

/// How long a program runs before memsampler comes.
const LEAD_TIME: Duration = Duration::from_secs(3);
/// How long it is recorded, or grows before `explain`.
const DURATION: Duration = Duration::from_secs(30);

pub fn score(arguments: &[&str]) -> Result<()> {
    let options = Options::parse(arguments).with_context(|| format!("usage: {USAGE}"))?;
    let cases = chosen_cases(&options)?;
    let binary = options.binary.clone().map_or_else(release_build, Ok)?;
    if options.replay.is_none() {
        cases.iter().try_for_each(build)?;
    }
    if let Some(folder) = &options.keep {
        std::fs::create_dir_all(folder)?;
    }

    let waiting = Mutex::new(cases.iter());
    let next = || waiting.lock().ok()?.next();
    let work = || std::iter::from_fn(next).map(|case| row(case, &binary, &options)).collect::<Vec<_>>();
    let mut rows: Vec<Row<'_>> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..options.jobs).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap_or_default()).collect()
    });
    rows.sort_by_key(|row| &row.case.name);
    table::print(&rows);

    let judged = rows.iter().filter(|row| row.outcome.is_ok()).count();
    ensure!(judged == cases.len(), "{} cases could not be run", cases.len() - judged);
    Ok(())
}

/// The cases whose names begin with one of those given, and that have a recording if they are to be replayed.
fn chosen_cases(options: &Options) -> Result<Vec<Case>> {
    let mut cases = cases()?;
    for name in &options.names {
        ensure!(cases.iter().any(|case| case.name.starts_with(name)), "no case's name begins with {name}");
    }
    if !options.names.is_empty() {
        cases.retain(|case| options.names.iter().any(|name| case.name.starts_with(name)));
    }
    if let Some(folder) = &options.replay {
        cases.retain(|case| recording(folder, case).exists());
        ensure!(!cases.is_empty(), "{} has no recording of these cases", folder.display());
    }
    Ok(cases)
}

fn release_build() -> Result<PathBuf> {
    run(command("cargo").args(["build", "--release", "--locked", "--package", "memsampler"]))?;
    Ok(root().join("target/release/memsampler"))
}

fn recording(folder: &Path, case: &Case) -> PathBuf {
    folder.join(format!("{}.msrec", case.name))
}

fn row<'a>(case: &'a Case, binary: &Path, options: &Options) -> Row<'a> {
    let keep = options.keep.as_deref();
    let report = match &options.replay {
        Some(folder) => replay(case, binary, folder, keep),
        None if options.late => come_late(case, binary, keep),
        None => watch(case, binary, keep),
    };
    let judge = if options.late { judge_late } else { judge };
    let row = Row { case, outcome: report.map(|report| (judge(case, &report), report)) };
    if options.replay.is_none() {
        eprintln!("{}", row.line());
    }
    row
}

fn as_root(binary: &Path) -> Command {
    if is_root() {
        return Command::new(binary);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(binary);
    sudo
}

fn watch(case: &Case, binary: &Path, keep: Option<&Path>) -> Result<Report> {
    let mut program = Program::start(case)?;
    std::thread::sleep(LEAD_TIME);
    let mut memsampler = as_root(binary);
    memsampler.args(["--pid", &program.pid().to_string(), "--duration", &format!("{}s", DURATION.as_secs())]);
    let scratch = tempfile::tempdir()?;
    let path = recording(scratch.path(), case);
    let json = Report::json_from(memsampler.arg("--output").arg(&path))?;
    program.ask("stop").context("the program did not outlive the recording")?;
    if let Some(folder) = keep {
        keep::keep(&path, &recording(folder, case))?;
    }
    Report::parse(&json)
}

fn replay(case: &Case, binary: &Path, folder: &Path, keep: Option<&Path>) -> Result<Report> {
    if let Some(kept) = keep {
        keep::keep(&recording(folder, case), &recording(kept, case))?;
    }
    Report::replay(binary, &recording(keep.unwrap_or(folder), case))
}

fn come_late(case: &Case, binary: &Path, keep: Option<&Path>) -> Result<Report> {
    let mut program = Program::start(case)?;
    std::thread::sleep(LEAD_TIME + DURATION);
    program.ask("stop")?;
    let json = Report::json_from(as_root(binary).args(["explain", "--pid", &program.pid().to_string()]))?;
    program.ask("stop").context("the program did not outlive `explain`")?;
    if let Some(folder) = keep {
        std::fs::write(folder.join(format!("{}.json", case.name)), &json)?;
    }
    Report::parse(&json)
}
