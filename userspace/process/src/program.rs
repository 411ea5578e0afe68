//! The program that a process runs, which an exec replaces, and which can outlive the main thread.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use rustix::io::Errno;

use crate::fd::cached_identity;
use crate::handle::Process;
use crate::isolation::{Suspect, unless_stuck};
use crate::maps::FileId;

/// The entries of `/proc/PID` that are empty or missing once the main thread has exited.
const LIVE_THREAD_ENTRIES: [&str; 13] = [
    "auxv", "cgroup", "cmdline", "cwd", "environ", "exe", "maps", "mem", "ns/mnt", "pagemap", "root", "smaps", "status",
];

/// The memory of one program, which an exec or an exit takes away.
#[derive(Debug)]
pub struct AddressSpace(Option<File>);

impl AddressSpace {
    /// Whether the process had an address space that memsampler may read.
    pub fn was_there(&self) -> bool {
        self.0.is_some()
    }

    /// Whether an exec or an exit has ended it. If so, what was read of the process since [`Process::address_space`]
    /// may be cut short, or may describe two programs.
    pub fn is_gone(&self) -> bool {
        // An address that is merely unmapped gives an error, not an empty read.
        self.0.as_ref().is_some_and(|memory| matches!(memory.read_at(&mut [0], 0), Ok(0)))
    }
}

impl Process {
    /// Returns the path of a `/proc` entry relative to the process's directory. It leads through another thread if the
    /// main thread has exited.
    pub(crate) fn entry(&self, name: &str) -> String {
        let live_thread = LIVE_THREAD_ENTRIES.contains(&name).then(|| self.live_thread()).flatten();
        live_thread.map_or_else(|| name.to_owned(), |tid| format!("task/{tid}/{name}"))
    }

    /// A thread that still has the process's memory, if the main thread does not.
    fn live_thread(&self) -> Option<u32> {
        if !self.is_link_missing("exe") {
            return None;
        }
        self.each_thread().ok()?.find(|tid| !self.is_link_missing(&format!("task/{tid}/exe")))
    }

    fn is_link_missing(&self, link: &str) -> bool {
        matches!(rustix::fs::readlinkat(&self.dir, link, Vec::new()), Err(Errno::NOENT | Errno::SRCH))
    }

    /// Whether it has been killed or has let go of its memory, which can be seconds before [`Self::has_exited`].
    pub fn is_ending(&self) -> bool {
        const SIGKILL: u64 = 1 << 8;
        self.status().is_ok_and(|status| status.pending_signals & SIGKILL != 0)
            || self.is_link_missing(&self.entry("exe"))
    }

    /// Whether its program is a 64-bit ELF file.
    pub fn is_64_bit(&self) -> io::Result<bool> {
        let process = self.clone();
        unless_stuck(Suspect::Device(self.program_id()?.device), move || {
            let mut magic = [0; 5];
            process.open_proc("exe")?.read_exact(&mut magic).map(|()| &magic == b"\x7fELF\x02")
        })?
    }

    /// Which file its program is. It never waits for that file's server.
    pub fn program_id(&self) -> io::Result<FileId> {
        cached_identity(&self.proc_path("exe"))
    }

    /// Whether the kernel is still mapping a new program and its loader.
    pub fn is_in_exec(&self) -> bool {
        self.stat().is_ok_and(|stat| stat.startcode == 0) && !self.has_lost_main_thread()
    }

    /// A value that the kernel gave its program at the start, by its `AT_` number. Zero counts as none.
    pub fn auxiliary_value(&self, key: u64) -> io::Result<Option<u64>> {
        let mut vector = Vec::new();
        self.open_proc("auxv")?.take(4096).read_to_end(&mut vector)?;
        let words: Vec<u64> = vector.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
        Ok(words.as_chunks().0.iter().find(|&&[found, value]| found == key && value != 0).map(|&[_, value]| value))
    }

    /// Whether other threads run on without the main one. That is also so for a moment in any exit or exec.
    pub fn has_lost_main_thread(&self) -> bool {
        self.live_thread().is_some_and(|tid| tid != self.pid())
    }

    /// Returns the address space of the program that it runs now. One that memsampler may not read never counts as
    /// gone.
    pub fn address_space(&self) -> AddressSpace {
        // Older kernels open `mem` even for a process that has no address space.
        AddressSpace(self.open_proc("mem").ok().filter(|_| !self.is_link_missing(&self.entry("exe"))))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::Stdio;

    use super::*;

    #[test]
    fn an_address_space_ends_with_an_exec() {
        let mut command = std::process::Command::new("sh");
        command.args(["-c", "echo; read line; exec cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut output = child.stdout.take().unwrap();
        output.read_exact(&mut [0]).unwrap();
        let process = Process::open(child.id()).unwrap();
        let first = process.address_space();
        assert!(!first.is_gone());
        child.stdin.as_ref().unwrap().write_all(b"\n\n").and_then(|()| output.read_exact(&mut [0])).unwrap();
        assert!(first.is_gone() && !process.address_space().is_gone());
        child.wait().unwrap();
    }
}
