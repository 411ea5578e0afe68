//! Typed views of the small files in `/proc/PID`.
//!
//! procfs only parses here. [`Process::read_proc`] does the reading, so each read goes through the process's own
//! directory, is bounded, and replaces the bytes of a name that are not UTF-8, which procfs would reject.

use std::io;
use std::time::Duration;

use procfs_core::process::{self as procfs, Io, Limits, Stat};
use procfs_core::{FromRead, ProcessCGroups};

use crate::handle::Process;

/// The fields of `/proc/PID/status` that memsampler uses.
///
/// Sizes are bytes. They are `None` once the process has released its memory on its way out.
#[derive(Debug, Clone, Default)]
pub struct Status {
    /// The pid that the process itself sees.
    pub own_pid: u32,
    /// The same for the id of the thread that the file describes.
    pub own_tid: u32,
    /// The effective user, as memsampler sees it.
    pub uid: u32,
    /// The effective group, as memsampler sees it.
    pub gid: u32,
    /// The number of threads.
    pub threads: u32,
    /// Whether seccomp restricts its system calls.
    pub seccomp: bool,
    /// Whether a signal or a debugger has stopped it.
    pub stopped: bool,
    /// Whether the thread that the file describes is running or ready to.
    pub running: bool,
    /// The signals that are pending for the whole process (`ShdPnd`). Bit 0 is signal 1.
    pub pending_signals: u64,
    /// The signals that have a handler (`SigCgt`). Bit 0 is signal 1.
    pub caught_signals: u64,
    /// The voluntary and involuntary context switches of the thread that the file describes.
    pub context_switches: Option<u64>,
    /// The size of the address space (`VmSize`).
    pub virtual_size: Option<u64>,
    /// The size of the private writable mappings (`VmData`).
    pub data_size: Option<u64>,
    /// The resident memory (`VmRSS`).
    pub rss: Option<u64>,
    /// The highest that `rss` has been (`VmHWM`).
    pub peak_rss: Option<u64>,
    /// The anonymous part of `rss` (`RssAnon`).
    pub anonymous_rss: Option<u64>,
    /// The anonymous memory in swap (`VmSwap`).
    pub swap: Option<u64>,
}

impl From<procfs::Status> for Status {
    fn from(status: procfs::Status) -> Self {
        let bytes = |kibibytes: Option<u64>| kibibytes?.checked_mul(1024);
        let innermost_pid = status.nstgid.and_then(|pids| pids.last().copied());
        let switches = status.voluntary_ctxt_switches.zip(status.nonvoluntary_ctxt_switches);
        Self {
            own_pid: innermost_pid.unwrap_or(status.tgid) as u32,
            own_tid: status.nspid.and_then(|tids| tids.last().copied()).unwrap_or(status.pid) as u32,
            uid: status.euid,
            gid: status.egid,
            threads: status.threads as u32,
            seccomp: status.seccomp.is_some_and(|mode| mode != 0),
            stopped: status.state.starts_with(['T', 't']),
            running: status.state.starts_with('R'),
            pending_signals: status.shdpnd,
            caught_signals: status.sigcgt,
            context_switches: switches.map(|(voluntary, involuntary)| voluntary + involuntary),
            virtual_size: bytes(status.vmsize),
            data_size: bytes(status.vmdata),
            rss: bytes(status.vmrss),
            peak_rss: bytes(status.vmhwm),
            anonymous_rss: bytes(status.rssanon),
            swap: bytes(status.vmswap),
        }
    }
}

/// The kernel's running counts of a process's resident bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Resident {
    /// Its RSS.
    pub all: u64,
    /// The part that is neither files nor shared memory.
    pub anonymous: u64,
}

impl Process {
    /// Reads `/proc/PID/statm`, which takes microseconds and waits for no lock. It is all zero during an exit.
    pub fn resident(&self) -> io::Result<Resident> {
        let pages: procfs::StatM = self.parse_proc("statm")?;
        let bytes = |pages: u64| pages.saturating_mul(crate::host::page_size());
        Ok(Resident { all: bytes(pages.resident), anonymous: bytes(pages.resident.saturating_sub(pages.shared)) })
    }

    fn parse_proc<T: FromRead>(&self, name: &str) -> io::Result<T> {
        T::from_read(self.read_proc(name)?.as_bytes()).map_err(|_| io::ErrorKind::InvalidData.into())
    }

    /// Reads `/proc/PID/status`.
    pub fn status(&self) -> io::Result<Status> {
        self.parse_proc::<procfs::Status>("status").map(Status::from)
    }

    /// Reads the `status` file of one thread.
    pub fn thread_status(&self, tid: u32) -> io::Result<Status> {
        self.parse_proc::<procfs::Status>(&format!("task/{tid}/status")).map(Status::from)
    }

    /// Reads `/proc/PID/stat`.
    pub fn stat(&self) -> io::Result<Stat> {
        self.parse_proc("stat")
    }

    /// Reads the `stat` file of one thread.
    pub fn thread_stat(&self, tid: u32) -> io::Result<Stat> {
        self.parse_proc(&format!("task/{tid}/stat"))
    }

    /// Reads `/proc/PID/io`.
    pub fn io(&self) -> io::Result<Io> {
        self.parse_proc("io")
    }

    pub(crate) fn limits(&self) -> io::Result<Limits> {
        self.parse_proc("limits")
    }

    pub(crate) fn cgroups(&self) -> io::Result<ProcessCGroups> {
        self.parse_proc("cgroup")
    }

    /// When the process started, in clock ticks since boot.
    pub fn start_ticks(&self) -> io::Result<u64> {
        Ok(self.stat()?.starttime)
    }

    /// How long the process has run.
    pub fn age(&self) -> io::Result<Duration> {
        let boot = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
        Ok(Duration::new(boot.tv_sec as u64, boot.tv_nsec as u32).saturating_sub(from_ticks(self.start_ticks()?)))
    }

    /// User and system time of all threads.
    pub fn cpu_time(&self) -> io::Result<Duration> {
        let stat = self.stat()?;
        Ok(from_ticks(stat.utime + stat.stime))
    }
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn myself() -> Process {
        Process::open(std::process::id()).unwrap()
    }

    #[test]
    fn reads_status() {
        assert_eq!(myself().status().unwrap().uid, rustix::process::geteuid().as_raw());
    }

    #[test]
    fn a_name_cannot_confuse_the_parsers() {
        for name in [c"a) R 1 (b", c"\xff\xfe", c"a\nUid:\t9", c"a\r", c""] {
            let check = move || {
                rustix::thread::set_name(name).unwrap();
                let tid = rustix::thread::gettid().as_raw_nonzero().get() as u32;
                let stat = myself().thread_stat(tid).unwrap();
                assert_eq!((stat.comm.as_str(), stat.state), (&*name.to_string_lossy(), 'R'));
                let status = myself().thread_status(tid).unwrap();
                assert_eq!((status.own_pid, status.uid), (std::process::id(), rustix::process::geteuid().as_raw()));
                assert!(status.running && status.own_tid == tid);
                assert!(status.rss.unwrap() > 100 << 10);
            };
            std::thread::spawn(check).join().unwrap();
        }
    }

    #[test]
    fn a_zombie_has_its_exit_code_and_no_sizes() {
        let mut child = std::process::Command::new("sleep").arg("30").spawn().unwrap();
        let process = Process::open(child.id()).unwrap();
        child.kill().unwrap();
        assert!(process.wait_for_exit(Duration::from_secs(20)));
        assert_eq!(process.stat().unwrap().exit_code, Some(libc::SIGKILL));
        assert_eq!(process.status().unwrap().peak_rss, None);
        child.wait().unwrap();
        assert!(process.stat().is_err());
    }
}
