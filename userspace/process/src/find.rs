//! From what a user typed after `--pid` to one process.

use std::io;

use crate::handle::Process;
use crate::keyed::keyed_number;

/// Docker shows 12 digits. Fewer than this would match by chance.
const MIN_CONTAINER_ID: usize = 6;
/// The kernel cuts a process's name to this many bytes.
const COMM_LENGTH: usize = 15;

type RunsApplication = fn(&str, &[String], &str) -> bool;

/// Why no process was chosen.
#[derive(Debug, thiserror::Error)]
pub enum FindError {
    /// The number is no live process.
    #[error("no process has pid {0}; list them with `ps -e`, and give the host's pid for one in a container")]
    NoSuchPid(String),
    /// The number belongs to a thread.
    #[error("{thread} is a thread of process {process}; use --pid {process}")]
    Thread {
        /// What was asked for.
        thread: u32,
        /// The process that it belongs to.
        process: u32,
    },
    /// Nothing has that name or container id.
    #[error("no process has the name or container id {0:?}; list them with `ps -e`")]
    NoMatch(String),
    /// Several processes match.
    #[error("{wanted:?} matches {} processes ({}); give one pid", pids.len(), list(pids))]
    Ambiguous {
        /// What was asked for.
        wanted: String,
        /// The processes that match.
        pids: Vec<u32>,
    },
    /// `/proc` could not be read.
    #[error("cannot look for {0:?}: {1}; mount /proc and run as root")]
    Unreadable(String, io::Error),
}

fn list(pids: &[u32]) -> String {
    let shown: Vec<String> = pids.iter().take(8).map(u32::to_string).collect();
    shown.join(", ") + if pids.len() > shown.len() { ", ..." } else { "" }
}

/// Finds the process with this pid, or the only one with this name or container id.
///
/// `runs_application` takes a process's name, its arguments and `wanted`. It matches a runtime's host by the program in it.
pub fn find(wanted: &str, runs_application: RunsApplication) -> Result<Process, FindError> {
    let wanted = wanted.trim();
    let unreadable = |error| FindError::Unreadable(wanted.to_owned(), error);
    if let Ok(pid) = wanted.parse::<u32>() {
        return Process::open(pid).map_err(|error| match process_of_thread(pid) {
            Some(process) if process != pid => FindError::Thread { thread: pid, process },
            _ if error.kind() == io::ErrorKind::PermissionDenied => unreadable(error),
            _ => FindError::NoSuchPid(wanted.to_owned()),
        });
    }
    let entries = std::fs::read_dir("/proc").map_err(unreadable)?;
    let pids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let others = pids.filter(|&pid| pid != std::process::id()).filter_map(|pid| Process::open(pid).ok());
    let pids: Vec<u32> =
        others.filter(|process| matches(process, wanted, runs_application)).map(|process| process.pid()).collect();
    match pids[..] {
        [] if wanted.parse::<i128>().is_ok() => Err(FindError::NoSuchPid(wanted.to_owned())),
        [] => Err(FindError::NoMatch(wanted.to_owned())),
        [pid] => Process::open(pid).map_err(|_| FindError::NoMatch(wanted.to_owned())),
        _ => Err(FindError::Ambiguous { wanted: wanted.to_owned(), pids }),
    }
}

fn process_of_thread(tid: u32) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{tid}/status")).ok()?;
    keyed_number(&String::from_utf8_lossy(&status), "Tgid")?.try_into().ok()
}

fn matches(process: &Process, wanted: &str, runs_application: RunsApplication) -> bool {
    let comm = process.comm().unwrap_or_default();
    let arguments = process.command_line().unwrap_or_default();
    !wanted.is_empty()
        && (has_name(&comm, &arguments, wanted)
            || runs_application(&comm, &arguments, wanted)
            || process.read_proc("cgroup").is_ok_and(|cgroups| in_container(&cgroups, wanted)))
}

fn has_name(comm: &str, arguments: &[String], wanted: &str) -> bool {
    let program = arguments.first().and_then(|path| path.rsplit('/').next());
    comm == wanted || (comm.len() == COMM_LENGTH && program == Some(wanted))
}

fn in_container(cgroups: &str, wanted: &str) -> bool {
    // Podman's monitor lives in a cgroup that is named for the container too.
    let own = cgroups.lines().filter(|line| !line.contains("conmon"));
    let mut words = own.flat_map(|line| line.split(|c: char| !c.is_ascii_hexdigit()));
    wanted.len() >= MIN_CONTAINER_ID && words.any(|word| word.len() == 64 && word.starts_with(wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn container_ids_match_by_prefix() {
        let id = "4f5c9a1b22de".repeat(6)[..64].to_owned();
        for path in [format!("0::/system.slice/docker-{id}.scope"), format!("4:memory:/kubepods/pod1/{id}")] {
            assert!(in_container(&path, "4f5c9a1b22de") && in_container(&path, &id));
            assert!(!in_container(&path, "4f5") && !in_container(&path, "f5c9a1b22de4"));
        }
        assert!(!in_container(&format!("0::/libpod-conmon-{id}.scope"), &id));
    }

    #[test]
    fn names_match_whole() {
        let arguments = |words: &[&str]| words.iter().map(|word| word.to_string()).collect::<Vec<_>>();
        assert!(has_name("Shop.Checkout.A", &arguments(&["/app/Shop.Checkout.Api"]), "Shop.Checkout.Api"));
        assert!(!has_name("vim", &arguments(&["vim", "Shop.dll"]), "Shop"));
        assert!(!has_name("nginx", &arguments(&["nginx"]), "ngin"));
    }
}
