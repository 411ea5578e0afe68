//! What a process runs.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use procfs_core::FromRead;
use procfs_core::process::Stat;

const PF_KTHREAD: u32 = 0x0020_0000;
/// The kernel cuts a process's name to this many bytes.
const COMM_LENGTH: usize = 15;

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Restores a name that the kernel has cut. A process can put anything in its first argument, so only one word is
/// taken.
pub(super) fn whole_name<'a>(comm: &'a str, arguments: &'a [String]) -> &'a str {
    let first = arguments.first().and_then(|first| first.split(' ').next()).map(base_name);
    first.filter(|name| comm.len() == COMM_LENGTH && name.starts_with(comm)).unwrap_or(comm)
}

/// The fields of `/proc/PID/stat` that discovery needs, which are cheap to read. While `identity` stays the same, so do
/// the process and its program.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct ProcStat {
    pub(super) identity: u64,
    pub(super) start_ticks: u64,
    /// A runtime that is loaded late starts threads, so a change here is a reason to match the process again.
    pub(super) threads: u64,
    pub(super) resident_pages: u64,
    pub(super) is_kernel_thread: bool,
}

impl ProcStat {
    pub(super) fn read(pid: u32) -> Option<Self> {
        let text = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = Stat::from_read(String::from_utf8_lossy(&text).as_bytes()).ok()?;
        // An exec moves the code and the stack.
        let program = (&stat.comm, stat.starttime, stat.startcode, stat.endcode, stat.startstack);
        Some(Self {
            identity: BuildHasherDefault::<DefaultHasher>::default().hash_one(program),
            start_ticks: stat.starttime,
            threads: stat.num_threads as u64,
            resident_pages: stat.rss,
            is_kernel_thread: stat.flags & PF_KTHREAD != 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_program_and_no_other_argument() {
        let words = |line: &str| line.split('|').map(str::to_owned).collect::<Vec<_>>();
        assert_eq!(whole_name("Shop.Checkout.A", &words("/app/Shop.Checkout.Api --key=x")), "Shop.Checkout.Api");
        assert_eq!(whole_name("postgres", &words("postgres: ada")), "postgres");
    }

    #[test]
    fn tells_processes_apart() {
        let own = ProcStat::read(std::process::id()).unwrap();
        let parent = ProcStat::read(std::os::unix::process::parent_id()).unwrap();
        assert!(!own.is_kernel_thread && own.threads > 0 && own.resident_pages > 0, "{own:?}");
        assert_ne!(own.identity, parent.identity);
        assert_eq!(own.identity, ProcStat::read(std::process::id()).unwrap().identity);
    }
}
