//! Finds .NET in a process from outside: its diagnostics socket, its libraries and its threads.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memsampler_process::{Mapping, Process, fd_path};

use super::ipc::{Client, REPLY_TIMEOUT};
use crate::api::connections::Connections;
use crate::api::environment::Environment;
use crate::api::socket;

pub(super) const LIBRARY: &str = "libcoreclr.so";
/// The file behind compiled code and loader heaps, unless W^X is off.
pub(super) const JIT_FILE: &str = "memfd:doublemapper";
/// Every .NET process has a thread of this name.
pub(super) const FINALIZER_THREAD: &str = ".NET Finalizer";
/// The oldest thread of this name serves the socket and runs the rundown. Each session has another.
pub(super) const DIAGNOSTICS_THREAD: &str = ".NET EventPipe";

/// The runtime silently cuts its socket's path to fit `sun_path`.
const MAX_SOCKET_PATH: usize = 107;
const MAX_DIRECTORY_ENTRIES: usize = 100_000;
const MAX_OTHER_KEYS: usize = 8;
/// The most threads whose names are read. Only the oldest matter: the finalizer thread is started after one GC thread
/// for each of up to 1,024 heaps.
const MAX_THREADS: usize = 1100;

/// Makes a client for each socket that may be the target's. A socket file alone proves nothing, because it outlives a
/// kill and an exec.
pub(super) fn clients(
    process: &Process,
    connections: &Arc<Connections>,
    is_thorough: bool,
) -> impl Iterator<Item = Client> {
    let sockets = sockets(process, &Environment::read(process), is_thorough);
    sockets.into_iter().map(|socket| Client::new(socket, process.clone(), Arc::clone(connections), REPLY_TIMEOUT))
}

/// The client for the socket on which the target itself listens.
pub(super) fn listening(process: &Process, connections: &Arc<Connections>, is_thorough: bool) -> Option<Client> {
    clients(process, connections, is_thorough).find(Client::is_listening)
}

/// `O_PATH` descriptors of the sockets that may be the target's, the likeliest first. Only a connection can tell.
///
/// A socket's name contains the process's start time as the target saw it, which differs from ours in a time namespace
/// or without `/proc`. Finding such sockets means listing the directory, which is done only if `is_thorough` is set.
fn sockets(process: &Process, environment: &Environment, is_thorough: bool) -> Vec<OwnedFd> {
    let (Ok(status), Ok(key)) = (process.status(), process.start_ticks()) else { return Vec::new() };
    let directory = Path::new(environment.variable("TMPDIR").unwrap_or("/tmp"));
    let prefix = format!("dotnet-diagnostic-{}-", status.own_pid);
    let mut keys = vec![key];
    if is_thorough {
        for directory in environment.absolute(process, directory) {
            keys.extend(listed_keys(process, &directory, &prefix).into_iter().filter(|&other| other != key));
        }
    }
    let paths = keys.iter().map(|key| cut_to_fit(&directory.join(format!("{prefix}{key}-socket"))));
    let found = paths.flat_map(|path| environment.absolute(process, &path));
    found.filter_map(|path| socket::open(process, &path)).collect()
}

fn cut_to_fit(path: &Path) -> PathBuf {
    let bytes = path.as_os_str().as_bytes();
    OsStr::from_bytes(&bytes[..bytes.len().min(MAX_SOCKET_PATH)]).into()
}

/// Lists the start times in the names of the sockets. The newest come first, since a container that keeps restarting
/// leaves many sockets of pid 1 behind.
fn listed_keys(process: &Process, directory: &Path, prefix: &str) -> Vec<u64> {
    let Ok(directory) = process.resolve(directory) else { return Vec::new() };
    let Ok(entries) = std::fs::read_dir(fd_path(&directory)) else { return Vec::new() };
    let key = |name: &OsStr| name.to_str()?.strip_prefix(prefix)?.split('-').next()?.parse().ok();
    let entries = entries.take(MAX_DIRECTORY_ENTRIES).flatten();
    let mut keys: Vec<u64> = entries.filter_map(|entry| key(&entry.file_name())).collect();
    keys.sort_unstable_by(|a, b| b.cmp(a));
    keys.truncate(MAX_OTHER_KEYS);
    keys
}

/// `Some` if the runtime is mapped, with its version if its path gives one.
pub(super) fn mapped_runtime(process: &Process) -> Option<String> {
    let mappings = process.maps().ok()?;
    match mappings.iter().find(|mapping| mapping.file_name() == LIBRARY) {
        Some(library) => Some(version_in_path(&library.name).unwrap_or_default().to_owned()),
        // A single-file host has the runtime linked in.
        None => mappings.iter().any(|mapping| mapping.file_name() == JIT_FILE).then(String::new),
    }
}

/// One mapping of each assembly that the process has loaded from a file of its own.
pub(super) fn mapped_assemblies(process: &Process) -> Vec<Mapping> {
    let mut mappings = process.maps().unwrap_or_default();
    let mut seen = HashSet::new();
    mappings.retain(|mapping| mapping.file_name().ends_with(".dll") && seen.insert(mapping.name.clone()));
    mappings
}

pub(super) fn version_in_path(path: &str) -> Option<&str> {
    let mut directories = path.rsplit('/').skip(1);
    directories.next().filter(|_| directories.next() == Some("Microsoft.NETCore.App"))
}

/// What the names of the runtime's own threads reveal.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Threads {
    /// The runtime starts this thread once its GC is set up.
    pub has_finalizer: bool,
    pub has_server_gc: bool,
}

impl Threads {
    pub fn read(process: &Process) -> Self {
        let mut threads = Self::default();
        for thread in process.threads().unwrap_or_default().into_iter().take(MAX_THREADS) {
            match process.read_proc(&format!("task/{thread}/comm")).unwrap_or_default().trim_end() {
                FINALIZER_THREAD => threads.has_finalizer = true,
                ".NET Server GC" => threads.has_server_gc = true,
                _ => {}
            }
        }
        threads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shared_framework_has_its_version_in_its_path() {
        let shared = "/usr/share/dotnet/shared/Microsoft.NETCore.App/8.0.15/libcoreclr.so (deleted)";
        assert_eq!(version_in_path(shared), Some("8.0.15"));
        assert_eq!(version_in_path("/opt/shop/2.1.0/libcoreclr.so"), None);
    }
}
