//! What a process runs.

const PF_KTHREAD: u64 = 0x0020_0000;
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
        Self::parse(&String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/stat")).ok()?))
    }

    fn parse(stat: &str) -> Option<Self> {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        let (name, rest) = stat.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_whitespace().collect();
        // The fields are numbered as in proc_pid_stat(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        // An exec moves the code and the stack.
        let program = (name, field(22)?, field(26)?, field(27)?, field(28)?);
        Some(Self {
            identity: BuildHasherDefault::<DefaultHasher>::default().hash_one(program),
            start_ticks: field(22)?,
            threads: field(20)?,
            resident_pages: field(24)?,
            is_kernel_thread: field(9)? & PF_KTHREAD != 0,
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
    fn tells_a_kernel_thread_and_a_reused_pid() {
        let stat = |flags: u64, start: u64| {
            ProcStat::parse(&format!("7 (a) b) S 0 0 0 0 -1 {flags} 0 0 0 0 0 0 0 0 20 0 3 0 {start} 0 9 0 1 2 3 0"))
                .unwrap()
        };
        assert!(stat(2_129_984, 5).is_kernel_thread && !stat(4_194_560, 5).is_kernel_thread);
        assert_ne!(stat(0, 5).identity, stat(0, 6).identity);
        assert_eq!((stat(0, 5).threads, stat(0, 5).resident_pages), (3, 9));
    }
}
