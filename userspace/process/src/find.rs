//! From what a user typed after `--pid` or `--cgroup` to a process or a service.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memsampler_facts::units::size;

use crate::handle::Process;
use crate::keyed::keyed_number;
use crate::listing::{cgroup_folder, cgroup_folders, list_pids};
use crate::process_table::{ProcessTable, ProcessTree};
use crate::service::{Scope, Service};

/// Docker shows 12 digits. Fewer than this would match by chance.
const MIN_CONTAINER_ID: usize = 6;
/// The kernel cuts a process's name to this many bytes.
const COMM_LENGTH: usize = 15;
/// The kinds of systemd unit that have a cgroup of that name.
const UNIT_ENDINGS: [&str; 3] = [".service", ".scope", ".slice"];
const MAX_LISTED: usize = 8;

/// Takes a process's name, its arguments and the wanted name. It matches a runtime's host by the program in it.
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
    /// Nothing has that name, unit or container id.
    #[error("no process has the name or container id {0:?}, or runs in such a unit; list them with `ps -e`")]
    NoMatch(String),
    /// Several processes match.
    #[error("{wanted:?} matches {count} processes: {list}; give one pid")]
    Ambiguous {
        /// What was asked for.
        wanted: String,
        /// How many match.
        count: usize,
        /// The largest of them, in words.
        list: String,
    },
    /// The path leads to no cgroup.
    #[error("there is no cgroup {}; give its folder, or its path as in /proc/PID/cgroup", .0.display())]
    NoSuchCgroup(PathBuf),
    /// The cgroup is empty.
    #[error("the cgroup {} has no process; start its service, or give another path", .0.display())]
    EmptyCgroup(PathBuf),
    /// `/proc` could not be read.
    #[error("cannot look for {0:?}: {1}; mount /proc and run as root")]
    Unreadable(String, io::Error),
}

/// The processes that a name stands for.
struct Matches<'a> {
    wanted: &'a str,
    table: ProcessTable,
    pids: BTreeSet<u32>,
    /// The paths of the cgroups that match, each with one of its processes. It is empty if processes have the name.
    cgroups: BTreeMap<PathBuf, u32>,
}

impl<'a> Matches<'a> {
    /// The name of a process comes before that of a unit or a container.
    fn of(wanted: &'a str, runs_application: RunsApplication) -> Result<Self, FindError> {
        std::fs::read_dir("/proc/self").map_err(|error| FindError::Unreadable(wanted.to_owned(), error))?;
        let table = ProcessTable::of_host();
        let processes = || table.0.keys().filter_map(|&pid| Process::open(pid).ok());
        let named = processes().filter(|process| is_called(process, wanted, runs_application));
        let mut pids: BTreeSet<u32> = named.map(|process| process.pid()).collect();
        let mut cgroups = BTreeMap::new();
        if pids.is_empty() {
            for process in processes() {
                if let Some(path) = named_cgroup(&process.read_proc("cgroup").unwrap_or_default(), wanted) {
                    pids.insert(process.pid());
                    cgroups.insert(path, process.pid());
                }
            }
        }
        match pids.is_empty() {
            true if wanted.parse::<i128>().is_ok() => Err(FindError::NoSuchPid(wanted.to_owned())),
            true => Err(FindError::NoMatch(wanted.to_owned())),
            false => Ok(Self { wanted, table, pids, cgroups }),
        }
    }

    /// The folder of the only cgroup that matches. There is none for a cgroup outside memsampler's cgroup namespace.
    fn only_cgroup(&self) -> Option<PathBuf> {
        let (path, member) = self.cgroups.first_key_value().filter(|_| self.cgroups.len() == 1)?;
        cgroup_folders(path).find(|folder| list_pids(std::slice::from_ref(folder)).contains(member))
    }

    /// The root of the only one of `trees`.
    fn only_root(&self, trees: &[ProcessTree]) -> Result<Process, FindError> {
        if let [tree] = trees {
            return Process::open(tree.root).map_err(|_| FindError::NoMatch(self.wanted.to_owned()));
        }
        let mut list: Vec<String> = trees.iter().take(MAX_LISTED).filter_map(|tree| self.describe(tree)).collect();
        list.extend((trees.len() > MAX_LISTED).then(|| "...".to_owned()));
        Err(FindError::Ambiguous { wanted: self.wanted.to_owned(), count: self.pids.len(), list: list.join(", ") })
    }

    /// Such as `812 (1.2 GiB with 8 below it, parent 1 systemd)`.
    fn describe(&self, tree: &ProcessTree) -> Option<String> {
        let parent = self.table.0.get(&tree.root)?.parent;
        let parent_name = self.table.0.get(&parent).map(|entry| format!(" {}", entry.comm)).unwrap_or_default();
        let below = if tree.processes > 1 { format!(" with {} below it", tree.processes - 1) } else { String::new() };
        Some(format!("{} ({}{below}, parent {parent}{parent_name})", tree.root, size(tree.rss)))
    }
}

/// Finds the process with this pid, or the only one with this name, or in this unit or container.
pub fn find(wanted: &str, runs_application: RunsApplication) -> Result<Process, FindError> {
    let wanted = wanted.trim();
    if let Ok(pid) = wanted.parse() {
        return open(pid);
    }
    let matches = Matches::of(wanted, runs_application)?;
    let pids = matches.table.largest_first(matches.pids.iter().copied());
    let alone = |pid| Some(ProcessTree { root: pid, processes: 1, rss: matches.table.0.get(&pid)?.rss });
    matches.only_root(&Vec::from_iter(pids.into_iter().filter_map(alone)))
}

/// Finds the process with this pid, the only tree of processes with this name, or the unit or the container.
pub fn find_service(wanted: &str, runs_application: RunsApplication) -> Result<Service, FindError> {
    let wanted = wanted.trim();
    let with_descendants = |main| Service { main: Arc::new(main), scope: Scope::Descendants };
    if let Ok(pid) = wanted.parse() {
        return open(pid).map(with_descendants);
    }
    let matches = Matches::of(wanted, runs_application)?;
    match matches.only_cgroup() {
        Some(folder) => find_cgroup(&folder),
        None => matches.only_root(&matches.table.trees(&matches.pids)).map(with_descendants),
    }
}

/// Finds the processes of a cgroup, given its folder or its path as in `/proc/PID/cgroup`.
pub fn find_cgroup(path: &Path) -> Result<Service, FindError> {
    cgroup_folder(path).ok_or_else(|| FindError::NoSuchCgroup(path.to_owned()))?;
    let service_in = |folder: PathBuf| {
        let table = ProcessTable::of(list_pids(std::slice::from_ref(&folder)));
        let trees = table.trees(&table.0.keys().copied().collect());
        let main = trees.iter().find_map(|tree| Process::open(tree.root).ok())?;
        Some(Service { main: Arc::new(main), scope: Scope::Cgroup(folder) })
    };
    cgroup_folders(path).find_map(service_in).ok_or_else(|| FindError::EmptyCgroup(path.to_owned()))
}

fn open(pid: u32) -> Result<Process, FindError> {
    Process::open(pid).map_err(|error| match process_of_thread(pid) {
        Some(process) if process != pid => FindError::Thread { thread: pid, process },
        _ if error.kind() == io::ErrorKind::PermissionDenied => FindError::Unreadable(pid.to_string(), error),
        _ => FindError::NoSuchPid(pid.to_string()),
    })
}

fn process_of_thread(tid: u32) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{tid}/status")).ok()?;
    keyed_number(&String::from_utf8_lossy(&status), "Tgid")?.try_into().ok()
}

fn is_called(process: &Process, wanted: &str, runs_application: RunsApplication) -> bool {
    let comm = process.comm().unwrap_or_default();
    let arguments = process.command_line().unwrap_or_default();
    !wanted.is_empty() && (has_name(&comm, &arguments, wanted) || runs_application(&comm, &arguments, wanted))
}

fn has_name(comm: &str, arguments: &[String], wanted: &str) -> bool {
    let program = arguments.first().and_then(|path| path.rsplit('/').next());
    comm == wanted || (comm.len() == COMM_LENGTH && program == Some(wanted))
}

/// The path of the unit's or the container's cgroup, if `/proc/PID/cgroup` shows that a process is in or beneath it.
fn named_cgroup(listing: &str, wanted: &str) -> Option<PathBuf> {
    let paths = listing.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    let is_it = |path: &&Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        is_unit(&name, wanted) || is_container(&name, wanted)
    };
    paths.filter_map(|path| Path::new(path).ancestors().filter(is_it).last()).next().map(Path::to_owned)
}

/// As for `systemctl`, a name without an ending is a service's.
fn is_unit(cgroup: &str, wanted: &str) -> bool {
    let has_ending = UNIT_ENDINGS.iter().any(|ending| wanted.ends_with(ending));
    if has_ending { cgroup == wanted } else { cgroup.strip_suffix(".service") == Some(wanted) }
}

fn is_container(cgroup: &str, wanted: &str) -> bool {
    let mut words = cgroup.split(|c: char| !c.is_ascii_hexdigit());
    // Podman's monitor lives in a cgroup that is named for the container too.
    wanted.len() >= MIN_CONTAINER_ID
        && !cgroup.contains("conmon")
        && words.any(|word| word.len() == 64 && word.starts_with(wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn container_ids_match_by_prefix() {
        let id = "4f5c9a1b22de".repeat(6)[..64].to_owned();
        for path in [format!("/system.slice/docker-{id}.scope"), format!("/kubepods/pod1/{id}")] {
            let listing = format!("5:cpu:/\n4:memory:{path}/inner\n");
            let found = ["4f5c9a1b22de", &id, "4f5", "f5c9a1b22de4"].map(|wanted| named_cgroup(&listing, wanted));
            assert_eq!(found, [Some(path.clone().into()), Some(path.into()), None, None]);
        }
        assert_eq!(named_cgroup(&format!("0::/libpod-conmon-{id}.scope"), &id), None);
    }

    #[test]
    fn units_match_whole_and_a_service_needs_no_ending() {
        let found = |wanted| named_cgroup("0::/system.slice/system-db.slice/db@15.service/payload\n", wanted);
        assert_eq!(found("db@15"), Some("/system.slice/system-db.slice/db@15.service".into()));
        assert_eq!(found("db@15.service"), found("db@15"));
        assert_eq!(found("system-db.slice"), Some("/system.slice/system-db.slice".into()));
        assert_eq!([found("db"), found("payload"), found("system"), found("")], [None, None, None, None]);
    }

    #[test]
    fn names_match_whole() {
        let arguments = |words: &[&str]| words.iter().map(|word| word.to_string()).collect::<Vec<_>>();
        assert!(has_name("Shop.Checkout.A", &arguments(&["/app/Shop.Checkout.Api"]), "Shop.Checkout.Api"));
        assert!(!has_name("vim", &arguments(&["vim", "Shop.dll"]), "Shop"));
        assert!(!has_name("nginx", &arguments(&["nginx"]), "ngin"));
    }
}
