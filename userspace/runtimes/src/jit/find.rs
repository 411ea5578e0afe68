//! Finds a process's perf map and jitdumps, and decides whether they are its own.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use memsampler_facts::text::printable;
use memsampler_process::{Mapping, Process, Status, fd_path, now};

use crate::RUNTIMES;
use crate::api::environment::Environment;

/// Start times and modification times are both rounded to clock ticks.
const CLOCK_SLACK: Duration = Duration::from_millis(30);
/// A runtime opens its perf map at start-up, so a map in an unusual folder is among this many first descriptors.
const FIRST_DESCRIPTORS: usize = 128;
const MAX_DESCRIPTORS: usize = 1 << 17;
const MAX_ANCESTORS: usize = 3;
/// How many files of one process are read at once.
pub(super) const MAX_FILES: usize = 8;

pub(super) struct Found {
    pub file: File,
    /// The device and the inode.
    pub identity: (u64, u64),
    /// The path, made safe to print.
    pub path: String,
}

pub(super) enum Refusal {
    Absent,
    /// It was left by an earlier process with the same pid, or by an earlier program of this process.
    Stale,
    /// The file is not trusted. The text is a warning for the user.
    Untrusted(String),
}

/// Opens the process's perf map. `executed_at` is the time of an exec, or 0. With `must_hold`, only a file that the
/// process has open is accepted.
pub(super) fn perf_map(process: &Process, executed_at: u64, must_hold: bool) -> Result<Found, Refusal> {
    let (status, age) = process.status().ok().zip(process.age().ok()).ok_or(Refusal::Stale)?;
    let age = if executed_at > 0 { Duration::from_nanos(now().saturating_sub(executed_at)) } else { age + CLOCK_SLACK };
    let began = SystemTime::now().checked_sub(age);
    let name = format!("perf-{}.map", status.own_pid);
    let check = |(file, path): (File, String)| {
        let modified = file.metadata().and_then(|metadata| metadata.modified()).ok();
        if modified > began { check_owner(file, &path, &status) } else { Err(Refusal::Stale) }
    };
    let held = |limit| must_hold.then(|| held_open(process, &name, limit)).flatten();
    if let Some(held) = held(FIRST_DESCRIPTORS) {
        return check(held);
    }
    let found = check(by_path(process, &name)?)?;
    if must_hold { check(held(MAX_DESCRIPTORS).ok_or(Refusal::Stale)?) } else { Ok(found) }
}

fn by_path(process: &Process, name: &str) -> Result<(File, String), Refusal> {
    let environment = Environment::read(process);
    let folders = RUNTIMES.iter().filter_map(|runtime| (runtime.names.perf_map_folder)(&environment)).chain(["/tmp"]);
    for path in folders.flat_map(|folder| environment.absolute(process, &Path::new(folder).join(name))) {
        let shown = path.to_string_lossy().into_owned();
        match process.open_file(&path) {
            Ok(file) if link_to(&fd_path(&file), name).is_some() => return Ok((file, shown)),
            Ok(_) => return Err(untrusted(&shown, "is a link to another file")),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            Err(_) if process.has_exited() => return Err(Refusal::Stale),
            Err(error) => return Err(untrusted(&shown, &format!("cannot be read ({error})"))),
        }
    }
    Err(Refusal::Absent)
}

/// Looks for the map among the process's first `limit` descriptors. This also finds a map in another folder, and one
/// that a cleaner of `/tmp` has deleted.
fn held_open(process: &Process, name: &str, limit: usize) -> Option<(File, String)> {
    std::fs::read_dir(process.proc_path("fd")).ok()?.take(limit).flatten().find_map(|entry| {
        link_to(&entry.path(), name)?;
        let file = process.open_descriptor(entry.file_name().to_str()?.parse().ok()?).ok()?;
        // The descriptor may have been replaced meanwhile.
        let path = link_to(&fd_path(&file), name)?;
        Some((file, path))
    })
}

/// The path that a link of `/proc` gives, if its file has this name.
fn link_to(link: &Path, name: &str) -> Option<String> {
    let path = std::fs::read_link(link).ok()?.to_string_lossy().into_owned();
    (path.trim_end_matches(" (deleted)").rsplit('/').next() == Some(name)).then_some(path)
}

/// Accepts only a file that belongs to the process's user or to root, because anyone can write to `/tmp`.
fn check_owner(file: File, path: &str, status: &Status) -> Result<Found, Refusal> {
    let metadata = file.metadata().map_err(|_| Refusal::Stale)?;
    match metadata.uid() {
        owner if owner != 0 && owner != status.uid => {
            Err(untrusted(path, &format!("belongs to user {owner}, who is neither the process's user nor root")))
        }
        _ => Ok(Found { file, identity: (metadata.dev(), metadata.ino()), path: printable(path.to_owned()) }),
    }
}

fn untrusted(path: &str, why: &str) -> Refusal {
    let path = printable(path.to_owned());
    Refusal::Untrusted(format!("no names are taken from {path}, which {why}; remove it before the process starts"))
}

/// Opens the process's jitdumps. A runtime maps its jitdump as executable, so that profilers can find it. A forked
/// child inherits its parent's mapping, which is skipped because its name has the parent's pid.
pub(super) fn jitdumps(process: &Process, mappings: &[Mapping]) -> Vec<Result<Found, Refusal>> {
    let is_dump =
        |mapping: &&Mapping| mapping.executable && mapping.offset == 0 && mapping.file_name().ends_with(".dump");
    let mut dumps = mappings.iter().filter(is_dump).peekable();
    let Some(status) = dumps.peek().and_then(|_| process.status().ok()) else { return Vec::new() };
    let start = format!("jit-{}", status.own_pid);
    let is_own =
        |mapping: &&Mapping| mapping.file_name().strip_prefix(&start).is_some_and(|rest| rest.starts_with(['.', '-']));
    let open = |mapping: &Mapping| {
        check_owner(process.open_mapped(mapping).map_err(|_| Refusal::Stale)?, &mapping.name, &status)
    };
    dumps.filter(is_own).take(MAX_FILES / 2).map(open).collect()
}

/// Whether the process is in our time namespace. Another namespace may shift `CLOCK_MONOTONIC`.
pub(super) fn has_our_clock(process: &Process) -> bool {
    std::fs::read_link(process.proc_path("ns/time")).ok() == std::fs::read_link("/proc/self/ns/time").ok()
}

/// The maps of the processes that this one was forked from, oldest first. They name what was running at the fork.
pub(super) fn inherited_maps(process: &Process) -> Vec<Found> {
    let ancestors = std::iter::successors(fork_parent(process), fork_parent).take(MAX_ANCESTORS);
    let mut maps: Vec<Found> = ancestors.filter_map(|ancestor| perf_map(&ancestor, 0, true).ok()).collect();
    maps.reverse();
    maps
}

fn fork_parent(process: &Process) -> Option<Process> {
    const FORKED_WITHOUT_EXEC: u32 = 0x40;
    // Where the code, the stack and the heap begin. An exec moves them.
    let layout = |stat: &memsampler_process::Stat| (stat.startcode, stat.startstack, stat.start_brk);
    let stat = process.stat().ok().filter(|stat| stat.flags & FORKED_WITHOUT_EXEC != 0)?;
    let parent = Process::open(stat.ppid.try_into().ok()?).ok()?;
    (layout(&parent.stat().ok()?) == layout(&stat)).then_some(parent)
}
