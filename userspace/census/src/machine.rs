//! The machine's own settings.

use memsampler_facts::ledger::Ledger;
use memsampler_process::{Process, meminfo};

/// How transparent huge pages are set up.
#[derive(Debug, Clone, Copy)]
pub struct HugePages {
    /// Their size.
    pub size: u64,
    /// Whether anonymous memory gets them without asking.
    pub by_default: bool,
}

impl HugePages {
    /// Reads the settings. A kernel without transparent huge pages has none, and then `size` is the normal page size.
    pub fn read() -> Self {
        let setting = |name| std::fs::read_to_string(format!("/sys/kernel/mm/transparent_hugepage/{name}")).ok();
        let size = setting("hpage_pmd_size").and_then(|text| text.trim().parse().ok());
        Self {
            size: size.filter(|size: &u64| size.is_power_of_two()).unwrap_or_else(memsampler_process::page_size),
            by_default: setting("enabled").is_some_and(|choices| choices.contains("[always]")),
        }
    }
}

/// A ledger that holds only the machine's figures, and the number of processors that `process` may run on.
pub(crate) fn ledger(process: &Process) -> Ledger {
    let pid = rustix::process::Pid::from_raw(process.pid() as i32);
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    Ledger {
        max_mappings: read("/proc/sys/vm/max_map_count").trim().parse().unwrap_or(0),
        machine_memory: memsampler_process::machine_memory(),
        machine_available: meminfo().ok().and_then(|memory| memory.mem_available).unwrap_or(0),
        processors: rustix::thread::sched_getaffinity(pid).map_or(1, |set| set.count()),
        ..Ledger::default()
    }
}
