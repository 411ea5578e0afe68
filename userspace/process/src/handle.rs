//! One process, held by pidfd and by its `/proc` directory.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, PidfdFlags};

use crate::fd::fd_path;
use crate::isolation::{self, Suspect};
use crate::mapping_cache::MappingCache;
use crate::maps::{self, Mapping};

/// Well above the kernel's limit on arguments and environment together.
const MAX_PROC_FILE: u64 = 8 << 20;

/// A process that cannot be confused with a later one of the same pid.
#[derive(Debug, Clone)]
pub struct Process {
    pid: u32,
    pub(crate) pidfd: Arc<OwnedFd>,
    pub(crate) dir: Arc<OwnedFd>,
    /// Whether the process saw the same files as memsampler when this handle was opened.
    pub(crate) had_our_root: bool,
    pub(crate) mapping_cache: Arc<Mutex<MappingCache>>,
}

impl Process {
    /// Opens the process that has `pid` in memsampler's own pid namespace.
    pub fn open(pid: u32) -> io::Result<Self> {
        let raw = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(rustix::io::Errno::SRCH)?;
        let pidfd = rustix::process::pidfd_open(raw, PidfdFlags::empty())?;
        let dir = rustix::fs::open(format!("/proc/{pid}"), OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let mut process =
            Self { pid, pidfd: pidfd.into(), dir: dir.into(), had_our_root: false, mapping_cache: Arc::default() };
        process.had_our_root = process.has_our_root();
        // If the pidfd's process is still alive, its pid was not reused, so the directory belongs to it.
        if process.has_exited() { Err(rustix::io::Errno::SRCH.into()) } else { Ok(process) }
    }

    /// The pid in memsampler's namespace.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Whether every thread has ended.
    pub fn has_exited(&self) -> bool {
        self.wait_for_exit(Duration::ZERO)
    }

    /// Waits up to `timeout`, and says whether the process has ended.
    pub fn wait_for_exit(&self, timeout: Duration) -> bool {
        let mut fds = [PollFd::new(&self.pidfd, PollFlags::IN)];
        matches!(rustix::event::poll(&mut fds, timeout.try_into().ok().as_ref()), Ok(1..))
    }

    /// Sends a signal, never to a successor with the same pid.
    pub fn signal(&self, signal: rustix::process::Signal) -> io::Result<()> {
        Ok(rustix::process::pidfd_send_signal(&self.pidfd, signal)?)
    }

    /// A path to an entry of this process's `/proc` directory.
    pub fn proc_path(&self, name: &str) -> PathBuf {
        fd_path(&self.dir).join(self.entry(name))
    }

    pub(crate) fn open_entry(&self, name: &str, flags: OFlags) -> io::Result<OwnedFd> {
        Ok(rustix::fs::openat(&self.dir, self.entry(name), flags, Mode::empty())?)
    }

    /// Opens a file of `/proc/PID`.
    pub fn open_proc(&self, name: &str) -> io::Result<File> {
        self.open_entry(name, OFlags::RDONLY | OFlags::CLOEXEC).map(File::from)
    }

    /// Reads a small file of `/proc/PID`. Bytes that are not UTF-8 are replaced.
    pub fn read_proc(&self, name: &str) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.open_proc(name)?.take(MAX_PROC_FILE).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Does `work`, which may block. A thread that serves many targets does not wait for it if it is stuck.
    pub(crate) fn isolated<T: Send + 'static>(
        &self,
        suspect: Suspect,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        if !isolation::is_on_shared_thread() {
            return work(self);
        }
        let process = self.clone();
        isolation::unless_stuck(suspect, move || work(&process))?
    }

    /// Like [`Self::read_proc`], for a file that needs the lock of the address space.
    fn read_from_address_space(&self, name: &'static str) -> io::Result<String> {
        self.isolated(Suspect::Process(self.pid), move |process| process.read_proc(name))
    }

    /// The name of the main thread.
    pub fn comm(&self) -> io::Result<String> {
        let comm = self.read_proc("comm")?;
        Ok(comm.strip_suffix('\n').unwrap_or(&comm).to_owned())
    }

    /// The command and its arguments.
    pub fn command_line(&self) -> io::Result<Vec<String>> {
        Ok(self.read_from_address_space("cmdline")?.split_terminator('\0').map(str::to_owned).collect())
    }

    /// The environment that the process started with.
    pub fn environment(&self) -> io::Result<Vec<(String, String)>> {
        let text = self.read_from_address_space("environ")?;
        let pairs = text.split('\0').filter_map(|entry| entry.split_once('='));
        Ok(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }

    /// The ids of its threads, in memsampler's namespace.
    pub fn threads(&self) -> io::Result<Vec<u32>> {
        self.each_thread().map(Iterator::collect)
    }

    pub(crate) fn each_thread(&self) -> io::Result<impl Iterator<Item = u32>> {
        let entries = std::fs::read_dir(self.proc_path("task"))?;
        Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
    }

    /// How many children it has. Each thread lists its own.
    pub fn count_children(&self) -> usize {
        let of_thread = |tid| self.read_proc(&format!("task/{tid}/children")).unwrap_or_default();
        self.threads().unwrap_or_default().into_iter().map(|tid| of_thread(tid).split_whitespace().count()).sum()
    }

    /// Whether the thread `tid` has this name.
    pub fn is_thread_named(&self, tid: u32, name: &str) -> bool {
        self.read_proc(&format!("task/{tid}/comm")).is_ok_and(|found| found.strip_suffix('\n') == Some(name))
    }

    /// Returns the oldest thread of this name. A runtime starts its own threads first, so the search ends after as many
    /// as it would start on 1,024 processors.
    pub fn find_thread(&self, name: &str) -> Option<u32> {
        self.threads().ok()?.into_iter().take(1100).find(|&tid| self.is_thread_named(tid, name))
    }

    /// Its mappings in address order, without their usage.
    pub fn maps(&self) -> io::Result<Vec<Mapping>> {
        self.read_mappings("maps")
    }

    /// Its mappings in address order with their usage, for which the kernel walks the page tables.
    pub fn smaps(&self) -> io::Result<Vec<Mapping>> {
        self.read_mappings("smaps")
    }

    fn read_mappings(&self, name: &'static str) -> io::Result<Vec<Mapping>> {
        let read = move |process: &Self| maps::parse(BufReader::with_capacity(1 << 16, process.open_proc(name)?));
        self.isolated(Suspect::Process(self.pid), read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notices_an_exit() {
        let mut child = std::process::Command::new("sleep").arg("30").spawn().unwrap();
        let process = Process::open(child.id()).unwrap();
        assert!(!process.has_exited());
        child.kill().unwrap();
        assert!(process.wait_for_exit(Duration::from_secs(20)));
        child.wait().unwrap();
        assert!(process.maps().is_err());
    }
}
