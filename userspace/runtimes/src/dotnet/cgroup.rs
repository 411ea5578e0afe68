//! The memory limit that the runtime sees.

use std::io::Read;
use std::path::{Component, Path, PathBuf};

use memsampler_process::Process;

/// Where the controller is mounted, and its file, in versions 2 and 1.
const UNIFIED: (&str, &str) = ("/sys/fs/cgroup", "memory.max");
const LEGACY: (&str, &str) = ("/sys/fs/cgroup/memory", "memory.limit_in_bytes");

/// The lowest limit on the process, if that is less than the machine has.
pub(super) fn memory_limit(process: &Process) -> Option<u64> {
    let from_here = limit_files(&process.read_proc("cgroup").ok()?).into_iter().flat_map(std::fs::File::open);
    // In a container the mount's top is the container's own group, which we may not be able to see.
    let from_there = [UNIFIED, LEGACY].map(|(mount, file)| process.open_file(&Path::new(mount).join(file)));
    let limits = from_here.chain(from_there.into_iter().flatten()).filter_map(|file| {
        let text = std::io::read_to_string(file.take(32)).ok()?;
        text.trim().parse::<u64>().ok()
    });
    limits.min().filter(|&limit| limit < machine_memory())
}

pub(super) fn machine_memory() -> u64 {
    let system = rustix::system::sysinfo();
    (system.totalram as u64).saturating_mul(system.mem_unit.into())
}

fn limit_files(cgroups: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for line in cgroups.lines() {
        let Some((controllers, group)) = line.split_once(':').and_then(|(_, rest)| rest.split_once(":/")) else {
            continue;
        };
        let (mount, file) = match controllers {
            "" => UNIFIED,
            _ if controllers.split(',').any(|name| name == "memory") => LEGACY,
            _ => continue,
        };
        // A group outside our own namespace begins with `..`.
        if Path::new(group).components().all(|part| matches!(part, Component::Normal(_))) {
            files.extend(Path::new(group).ancestors().map(|group| Path::new(mount).join(group).join(file)));
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_ancestor_may_set_the_limit() {
        let unified = ["/sys/fs/cgroup/a/b/memory.max", "/sys/fs/cgroup/a/memory.max", "/sys/fs/cgroup/memory.max"];
        assert_eq!(limit_files("0::/a/b\n"), unified.map(PathBuf::from));
        let legacy = PathBuf::from("/sys/fs/cgroup/memory/memory.limit_in_bytes");
        assert_eq!(limit_files("5:cpu:/a\n4:blkio,memory:/\n0::/../other\n"), [legacy]);
    }
}
