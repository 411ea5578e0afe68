//! Tells whether the OOM killer took a process, without any hook.

use crate::cgroup::Cgroup;
use crate::handle::Process;
use crate::keyed::keyed_number;

/// The kernel's counts of OOM kills at one moment.
#[derive(Debug)]
pub struct OomCounter {
    /// The process's own group, and its count.
    group: Option<(Cgroup, u64)>,
    on_machine: Option<u64>,
}

fn kills_in(group: &Cgroup) -> Option<u64> {
    keyed_number(&group.read(group.pick(["memory.oom_control", "memory.events"]))?, "oom_kill")
}

fn kills_on_machine() -> Option<u64> {
    keyed_number(&std::fs::read_to_string("/proc/vmstat").ok()?, "oom_kill")
}

impl OomCounter {
    /// Starts to watch `process`.
    pub fn start(process: &Process) -> Self {
        let own_group = Cgroup::all_of(process).into_iter().next();
        let group = own_group.and_then(|group| kills_in(&group).map(|kills| (group, kills)));
        Self { group, on_machine: kills_on_machine() }
    }

    /// Whether the process has ended, and there has been an OOM kill where it ran.
    pub fn was_killed(&self, process: &Process) -> bool {
        // The exit code can be read only until the parent has reaped the process.
        let exit_code = process.stat().ok().and_then(|stat| stat.exit_code);
        let has_other_cause = exit_code.is_some_and(|code| code != 0 && code != libc::SIGKILL);
        if !process.is_ending() || has_other_cause {
            return false;
        }
        // A container's group is removed with its last process, and then only the machine's count is left.
        let in_group = self.group.as_ref().and_then(|(group, before)| Some(kills_in(group)? > *before));
        in_group.unwrap_or_else(|| kills_on_machine() > self.on_machine)
    }
}
