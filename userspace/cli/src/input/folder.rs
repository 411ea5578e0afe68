//! Reads an agent's folder, as one timeline for each process.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use memsampler_analysis::context::delta;
use memsampler_facts::{SECOND, units};
use memsampler_recording::Recording;
use memsampler_recording::schema::Process;
use memsampler_recording::window::{Joiner, is_same_attach};

use super::process_list::list_processes;

/// The most processes that are read at once. `--pid` reaches any of the others.
const MAX_PROCESSES: usize = 200;
/// The limits on the intervals of one timeline, and of all together.
const MAX_STEPS: u64 = 3600;
const MAX_TOTAL_STEPS: u64 = 100_000;
/// Older files have the age from before the attach had waited its turn, and the wall clock can be set.
const START_TOLERANCE: u64 = 300 * SECOND;

/// One file, as its first bytes describe it.
struct Window {
    path: PathBuf,
    bytes: u64,
    host: String,
    wall_clock: u64,
    process: Process,
}

impl Window {
    fn read(path: PathBuf) -> Option<Self> {
        // Opening a FIFO would wait for ever.
        let bytes = path.metadata().ok().filter(|about| about.is_file())?.len();
        let mut outline = Recording::read_outline(File::open(&path).ok()?).ok()?;
        let process = outline.processes.pop_first()?.1.process;
        Some(Self { path, bytes, host: outline.header.host, wall_clock: outline.header.wall_clock, process })
    }

    /// Whether `later`, which has the same pid and host, is of the same process.
    fn is_continued_by(&self, later: &Self) -> bool {
        let process_start = |window: &Self| window.wall_clock.saturating_sub(window.process.age);
        let has_same_start = process_start(self).abs_diff(process_start(later)) <= START_TOLERANCE;
        let goes_on = self.process.exited.is_none() && later.process.age >= self.process.age && has_same_start;
        goes_on || is_same_attach(self.process.age, later.process.age)
    }
}

/// Where a pid was reused, `pid` chooses its latest process.
pub fn open(folder: &Path, pid: Option<u32>) -> Result<Recording> {
    let mut others = timelines(folder, pid)?;
    let mut first = others.remove(0);
    let others: Vec<&Process> =
        others.iter().flat_map(|one| one.processes.values()).map(|record| &record.process).collect();
    for record in first.processes.values_mut().filter(|_| !others.is_empty()) {
        let listed = list_processes(others.iter().copied());
        record.quality.warnings.push(format!("--pid shows the folder's other processes, which by growth are {listed}"));
    }
    Ok(first)
}

/// The timelines of a folder's processes, beginning with an OOM kill or else the most growth. It is never empty.
fn timelines(folder: &Path, pid: Option<u32>) -> Result<Vec<Recording>> {
    let (windows, mut unread) = list(folder)?;
    let mut processes = by_process(windows);
    if let Some(pid) = pid {
        let present = list_processes(processes.iter().map(|windows| &windows[0].process));
        let latest = processes.into_iter().rfind(|windows| windows[0].process.pid == pid);
        processes =
            vec![latest.ok_or_else(|| anyhow!("it has nothing of pid {pid}, only of {present}; change --pid"))?];
    }
    // Only a process whose memory moves gets more than one file.
    processes.sort_by_cached_key(|windows| {
        let was_killed = windows.iter().any(|window| window.process.oom_killed);
        Reverse((was_killed, windows.iter().map(|window| window.bytes).sum::<u64>()))
    });
    let left_out = processes.len().saturating_sub(MAX_PROCESSES);
    processes.truncate(MAX_PROCESSES);

    let steps = MAX_STEPS.min(MAX_TOTAL_STEPS / processes.len().max(1) as u64);
    let mut timelines: Vec<Recording> =
        processes.into_iter().map(|windows| join(windows, steps, &mut unread)).collect();
    timelines.retain(|timeline| !timeline.processes.is_empty());
    ensure!(!timelines.is_empty(), "it has no recording of an agent's; give the agent's --output-dir, or one file");
    timelines.sort_by_cached_key(|timeline| Reverse((timeline.was_oom_killed(), growth(timeline))));

    for record in timelines[0].processes.values_mut() {
        let warnings = &mut record.quality.warnings;
        if let Some(example) = unread.first().and_then(|path| path.file_name()) {
            let files = units::plural(unread.len(), "file");
            warnings.push(format!("left out {files} that cannot be read as an agent's, such as {}", example.display()));
        }
        if left_out > 0 {
            warnings
                .push(format!("the {left_out} processes with the least in the folder are left out; --pid shows any"));
        }
    }
    Ok(timelines)
}

/// The folder's windows, and the other files that are named like recordings.
fn list(folder: &Path) -> Result<(Vec<Window>, Vec<PathBuf>)> {
    let mut windows = Vec::new();
    let mut unread = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|ending| ending == "msrec") {
            match Window::read(path.clone()) {
                Some(window) => windows.push(window),
                None => unread.push(path),
            }
        }
    }
    if let Some(Err(error)) = unread.first().filter(|path| windows.is_empty() && path.is_file()).map(File::open) {
        return Err(anyhow!("{error}; only their owner can read an agent's recordings, so try sudo"));
    }
    Ok((windows, unread))
}

/// The windows of each process. Of the processes with one pid, the earlier comes first.
fn by_process(mut windows: Vec<Window>) -> Vec<Vec<Window>> {
    windows.sort_by_key(|window| window.wall_clock);
    let mut by_pid: BTreeMap<(String, u32), Vec<Vec<Window>>> = BTreeMap::new();
    for window in windows {
        let known = by_pid.entry((window.host.clone(), window.process.pid)).or_default();
        match known.iter_mut().rfind(|earlier| earlier.last().is_some_and(|last| last.is_continued_by(&window))) {
            Some(earlier) => earlier.push(window),
            None => known.push(vec![window]),
        }
    }
    by_pid.into_values().flatten().collect()
}

/// A file that is damaged, or that the agent has just deleted, is added to `unread`.
fn join(mut windows: Vec<Window>, steps: u64, unread: &mut Vec<PathBuf>) -> Recording {
    windows.sort_by_key(|window| (window.process.age, Reverse(window.bytes)));
    let length = windows.first().zip(windows.last()).map_or(0, |(first, last)| last.process.age - first.process.age);
    let mut joiner = Joiner::new(length / steps);
    for Window { path, .. } in windows {
        let window = File::open(&path).ok().and_then(|file| Recording::read(BufReader::new(file)).ok());
        if window.filter(|window| window.damage.is_none()).is_none_or(|window| joiner.add(window).is_err()) {
            unread.push(path);
        }
    }
    joiner.finish()
}

fn growth(timeline: &Recording) -> Option<i64> {
    let ledgers = &timeline.processes.values().next()?.ledgers;
    Some(delta(ledgers.first()?.rss, ledgers.last()?.rss))
}
