//! How much memory a process can still take, and how much of that memsampler may use.

use std::fmt;

use memsampler_facts::units::size;
use procfs_core::process::LimitValue;

use crate::cgroup::Cgroup;
use crate::handle::Process;
use crate::host::meminfo;

/// memsampler uses at most one in this many of the bytes that are left. The rest is the margin for a wrong estimate,
/// and for a process that goes on growing.
const MARGIN: u64 = 3;

/// What is left below the nearest of a process's limits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Headroom {
    /// The bytes that are left.
    pub left: u64,
    /// The limit.
    pub limit: Limit,
}

/// Something that bounds a process's memory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Limit {
    /// The machine's RAM.
    Machine,
    /// `vm.overcommit_memory` is 2, so that a mapping fails once the machine's commit limit is reached.
    Commit,
    /// A limit of this many bytes on the cgroup with this path.
    Cgroup(u64, String),
    /// A limit of this many bytes from `setrlimit`, with its name.
    Resource(u64, &'static str),
}

/// Gives a sentence such as `only 9.0 MiB is left on this machine, and memsampler uses at most a third of that`.
impl fmt::Display for Headroom {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = match &self.limit {
            Limit::Machine => "on this machine".to_owned(),
            Limit::Commit => "below the machine's commit limit".to_owned(),
            Limit::Cgroup(limit, path) => format!("below the {} limit of cgroup {path}", size(*limit)),
            Limit::Resource(limit, name) => format!("below the process's {name} of {}", size(*limit)),
        };
        write!(formatter, "only {} is left {place}, and memsampler uses at most a third of that", size(self.left))
    }
}

impl Headroom {
    /// Looks at the machine, at every cgroup above the process, and at its own resource limits.
    pub fn of(process: &Process) -> Self {
        let in_groups = Cgroup::all_of(process).into_iter().filter_map(|group| Self::in_group(&group));
        Self::nearest(in_groups.chain(resource_limits(process)))
    }

    /// Like [`Self::of`], but only for the limits that memsampler's own memory also counts against.
    pub fn shared_with(process: &Process) -> Self {
        let own_groups = Process::open(std::process::id()).map(|own| Cgroup::all_of(&own)).unwrap_or_default();
        let is_shared = |group: &Cgroup| own_groups.iter().any(|own| own.path == group.path);
        let shared = Cgroup::all_of(process).into_iter().filter(is_shared);
        Self::nearest(shared.filter_map(|group| Self::in_group(&group)))
    }

    /// The most that memsampler may make the process take.
    pub fn spare(&self) -> u64 {
        self.left / MARGIN
    }

    fn in_group(group: &Cgroup) -> Option<Self> {
        let (limit, left) = group.nearest_limit()?;
        Some(Self { left, limit: Limit::Cgroup(limit, group.path.to_string_lossy().into_owned()) })
    }

    fn nearest(others: impl Iterator<Item = Self>) -> Self {
        let memory = meminfo().ok();
        let available = memory.as_ref().and_then(|memory| memory.mem_available);
        let machine = Self { left: available.unwrap_or(u64::MAX), limit: Limit::Machine };
        let is_strict = std::fs::read_to_string("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode.trim() == "2");
        let commit = memory.filter(|_| is_strict).and_then(|memory| Some((memory.commit_limit?, memory.committed_as)));
        let commit = commit.map(|(limit, used)| Self { left: limit.saturating_sub(used), limit: Limit::Commit });
        others.chain(commit).fold(machine, |nearest, other| if other.left < nearest.left { other } else { nearest })
    }
}

fn resource_limits(process: &Process) -> Vec<Headroom> {
    let (Ok(limits), Ok(status)) = (process.limits(), process.status()) else { return Vec::new() };
    let below = |(limit, usage, name): (LimitValue, Option<u64>, _)| {
        let LimitValue::Value(limit) = limit else { return None };
        Some(Headroom { left: limit.saturating_sub(usage?), limit: Limit::Resource(limit, name) })
    };
    let kinds = [
        (limits.max_address_space.soft_limit, status.virtual_size, "RLIMIT_AS"),
        (limits.max_data_size.soft_limit, status.data_size, "RLIMIT_DATA"),
    ];
    kinds.into_iter().filter_map(below).collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rustix::process::{Pid, Resource, Rlimit};

    use super::*;

    #[test]
    fn a_resource_limit_counts() {
        let mut child = Command::new("sleep").arg("30").spawn().unwrap();
        let process = Process::open(child.id()).unwrap();
        let limit = Rlimit { current: Some(9 << 20), maximum: None };
        rustix::process::prlimit(Some(Pid::from_child(&child)), Resource::Data, limit).unwrap();
        let headroom = Headroom::of(&process);
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(headroom.limit, Limit::Resource(9 << 20, "RLIMIT_DATA"));
        assert!((8 << 20..=9 << 20).contains(&headroom.left) && headroom.spare() <= 3 << 20, "{headroom:?}");
    }
}
