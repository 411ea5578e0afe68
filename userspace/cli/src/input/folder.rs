//! Reads an agent's folder as one recording, in which each process's files are joined.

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
/// No further process is read once those before it take this much memory. Their sum takes about as much again.
const MAX_BYTES: usize = 512 << 20;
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

/// The main process is one that the OOM killer took, or else the one that grew most. The others are its members.
///
/// Where a pid was reused, `pid` chooses its latest process.
pub fn open(folder: &Path, pid: Option<u32>) -> Result<Recording> {
    let mut timelines = timelines(folder, pid)?;
    for Recording { header, .. } in &mut timelines {
        header.is_from_folder = true;
        // Only the wall clock holds across reboots and hosts.
        header.monotonic_start = header.wall_clock;
    }
    let mut main = timelines.remove(0);
    timelines.sort_by_key(|timeline| timeline.header.wall_clock);
    main.members = (1..).zip(timelines).collect();
    Ok(main)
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
    let all = processes.len();
    let mut timelines = join_within(MAX_BYTES, processes, &mut unread);
    let left_out = all - timelines.len();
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
            let count = units::count(left_out);
            warnings.push(format!("left out {count} of the processes, with the least in the folder; --pid shows any"));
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

/// Joins the windows of the first processes, until their timelines take more than `bytes`.
fn join_within(bytes: usize, mut processes: Vec<Vec<Window>>, unread: &mut Vec<PathBuf>) -> Vec<Recording> {
    processes.truncate(MAX_PROCESSES);
    let steps = MAX_STEPS.min(MAX_TOTAL_STEPS / processes.len().max(1) as u64);
    let mut timelines = Vec::new();
    let mut taken = 0;
    for windows in processes {
        let timeline = join(windows, steps, unread);
        taken += timeline.footprint();
        timelines.push(timeline);
        if taken > bytes {
            break;
        }
    }
    timelines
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

#[cfg(test)]
mod tests {
    use memsampler_recording::ProcessRecord;
    use memsampler_recording::schema::{Header, Interval, Ledger};

    use super::*;

    /// Writes a window of a minute, for a process that began at the wall clock's 0.
    fn write_window(folder: &Path, pid: u32, minute: u64, growth: u64) {
        let start = minute * 60 * SECOND;
        let ledger =
            |second| Ledger { time: second * SECOND, rss: growth * (minute * 60 + second), ..Ledger::default() };
        let record = ProcessRecord {
            process: Process { pid, age: start, ..Process::default() },
            intervals: vec![Interval::default()],
            ledgers: (0..=60).map(ledger).collect(),
            ..ProcessRecord::default()
        };
        let header = Header { wall_clock: start, ..Header::default() };
        let window =
            Recording { header, processes: [(0, record)].into(), duration: 60 * SECOND, ..Recording::default() };
        window.write_whole(File::create(folder.join(format!("{pid}-{minute}.msrec"))).unwrap()).unwrap();
    }

    fn three_processes() -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (pid, minute, growth) in [(10, 3, 0), (11, 4, 100), (11, 5, 100), (12, 1, 1)] {
            write_window(folder.path(), pid, minute, growth);
        }
        folder
    }

    #[test]
    fn every_process_is_read_and_the_one_that_grew_most_is_the_main_one() {
        let folder = three_processes();
        let describe = |one: &Recording| {
            (one.processes[&0].process.pid, one.header.monotonic_start / SECOND, one.duration / SECOND)
        };
        let read = |pid| Vec::from_iter(open(folder.path(), pid).unwrap().with_members().map(describe));
        assert_eq!(read(None), [(11, 240, 120), (12, 60, 60), (10, 180, 60)]);
        assert_eq!(read(Some(10)), [(10, 180, 60)]);
    }

    #[test]
    fn no_process_is_read_once_the_memory_is_used_up() {
        let folder = three_processes();
        let read = |bytes| join_within(bytes, by_process(list(folder.path()).unwrap().0), &mut Vec::new());
        let first = read(0)[0].footprint();
        assert!(first > 60 * size_of::<Ledger>());
        assert_eq!([0, first, MAX_BYTES].map(|bytes| read(bytes).len()), [1, 2, 3]);
    }
}
