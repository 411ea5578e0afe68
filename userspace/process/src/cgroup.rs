//! A process's cgroups, in either version.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use procfs_core::{ProcessCGroup, ProcessCGroups};
use rustix::fs::{Mode, OFlags};

use crate::handle::Process;
use crate::host::machine_memory;
use crate::keyed::keyed_number;

/// Where cgroups are mounted. Version 1 has a folder for each controller beneath it.
const MOUNT: &str = "/sys/fs/cgroup";
const CGROUP_MAGIC: [u64; 2] = [0x0027_e0eb, 0x6367_7270];

/// An open cgroup folder.
#[derive(Debug)]
pub struct Cgroup {
    /// The cgroup version, 1 or 2.
    pub version: u32,
    /// Its path in the hierarchy.
    pub path: PathBuf,
    dir: OwnedFd,
}

impl Cgroup {
    /// The process's own group, and then its ancestors, as far as they have the memory controller.
    pub fn all_of(process: &Process) -> Vec<Self> {
        let mut groups = Self::with_controller(process, "memory");
        groups.retain(|group| group.usage().is_some());
        groups
    }

    fn with_controller(process: &Process, controller: &str) -> Vec<Self> {
        let Ok(listing) = process.cgroups() else { return Vec::new() };
        let Some((version, path)) = group_with(&listing, controller) else { return Vec::new() };
        let mount = Path::new(MOUNT).join(if version == 1 { controller } else { "" });
        let group = |path: &Path, dir: OwnedFd| {
            let is_real = rustix::fs::fstatfs(&dir).is_ok_and(|found| CGROUP_MAGIC.contains(&(found.f_type as u64)));
            is_real.then(|| Self { version, path: Path::new("/").join(path), dir })
        };
        let open = |path: &Path| rustix::fs::open(mount.join(path), OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
        // The path of a group outside memsampler's cgroup namespace begins with `..`, and cannot be opened here.
        if path.components().all(|part| matches!(part, Component::Normal(_))) && open(path).is_some() {
            return path.ancestors().filter_map(|path| group(path, open(path)?)).collect();
        }
        // Inside a container, the root of the cgroup mount is the container's own group.
        process.resolve(&mount).ok().and_then(|dir| group(path, dir)).into_iter().collect()
    }

    /// Of a process's groups, the one whose limit it would meet first, or else its own.
    pub fn tightest(groups: &[Self]) -> Option<&Self> {
        groups.iter().min_by_key(|group| group.available().unwrap_or(u64::MAX))
    }

    /// Tells it from the other groups of its hierarchy, even from one with the same path in another namespace.
    pub fn id(&self) -> Option<u64> {
        rustix::fs::fstat(&self.dir).ok().map(|folder| folder.st_ino)
    }

    /// Reads one of its files.
    pub fn read(&self, name: &str) -> Option<String> {
        let file = rustix::fs::openat(&self.dir, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
        std::io::read_to_string(std::fs::File::from(file).take(1 << 16)).ok()
    }

    /// Reads a number from the file that has the first name in version 1, and the second in version 2.
    pub fn number(&self, names: [&str; 2]) -> Option<u64> {
        self.read(self.pick(names))?.trim().parse().ok()
    }

    /// The first of `names` in version 1, and the second in version 2.
    pub fn pick<'a>(&self, names: [&'a str; 2]) -> &'a str {
        names[usize::from(self.version == 2)]
    }

    /// Bytes charged to it.
    pub fn usage(&self) -> Option<u64> {
        self.number(["memory.usage_in_bytes", "memory.current"])
    }

    /// Its own limit, if that is less than the machine has.
    pub fn limit(&self) -> Option<u64> {
        self.number(["memory.limit_in_bytes", "memory.max"]).filter(|&limit| limit < machine_memory())
    }

    /// Bytes left below its limit, counting the page cache that the kernel drops first as free.
    pub fn available(&self) -> Option<u64> {
        self.available_below(self.limit()?, self.usage()?)
    }

    fn available_below(&self, limit: u64, usage: u64) -> Option<u64> {
        let reclaimable = keyed_number(&self.read("memory.stat")?, self.pick(["total_inactive_file", "inactive_file"]));
        Some(limit.saturating_sub(usage.saturating_sub(reclaimable.unwrap_or(0))))
    }

    /// The nearest limit at which its processes are killed or held up, and the bytes left below it.
    pub(crate) fn nearest_limit(&self) -> Option<(u64, u64)> {
        // Each is a limit and what counts against it, in version 1 and in version 2.
        let kinds = [
            (["memory.limit_in_bytes", "memory.max"], ["memory.usage_in_bytes", "memory.current"]),
            (["memory.memsw.limit_in_bytes", "memory.high"], ["memory.memsw.usage_in_bytes", "memory.current"]),
        ];
        let measure = |(limit_files, usage_files)| {
            let limit = self.number(limit_files)?;
            Some((limit, self.available_below(limit, self.number(usage_files)?)?))
        };
        kinds.into_iter().filter_map(measure).min_by_key(|&(_, left)| left)
    }
}

impl Process {
    /// The cores that the tightest CPU quota above it allows, if there is one.
    pub fn cpu_quota(&self) -> Option<f64> {
        let cores = |group: Cgroup| {
            let text = match group.version {
                1 => group.read("cpu.cfs_quota_us")? + &group.read("cpu.cfs_period_us")?,
                _ => group.read("cpu.max")?,
            };
            // No quota reads as -1 or as `max`.
            let mut numbers = text.split_whitespace().map(str::parse::<u64>);
            Some(numbers.next()?.ok()? as f64 / numbers.next()?.ok()?.max(1) as f64)
        };
        Cgroup::with_controller(self, "cpu").into_iter().filter_map(cores).min_by(f64::total_cmp)
    }

    /// How many more threads the tightest `pids.max` above it allows, if there is one.
    pub fn threads_left(&self) -> Option<u64> {
        let left =
            |group: Cgroup| Some(group.number(["pids.max"; 2])?.saturating_sub(group.number(["pids.current"; 2])?));
        Cgroup::with_controller(self, "pids").into_iter().filter_map(left).min()
    }
}

/// Returns the version and the path of the group that has `controller`. Version 1 wins, because a host that mounts both
/// versions has its controllers there.
fn group_with<'a>(listing: &'a ProcessCGroups, controller: &str) -> Option<(u32, &'a Path)> {
    let locate = |group: &'a ProcessCGroup| {
        let path = Path::new(group.pathname.strip_prefix('/')?);
        match &group.controllers[..] {
            [] => Some((2, path)),
            names => names.iter().any(|name| name == controller).then_some((1, path)),
        }
    };
    listing.0.iter().filter_map(locate).min()
}

#[cfg(test)]
impl Cgroup {
    fn in_folder(version: u32, folder: &Path) -> Self {
        Self { version, path: PathBuf::new(), dir: std::fs::File::open(folder).unwrap().into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_memory_controller() {
        let parse = |text: &str| <ProcessCGroups as procfs_core::FromRead>::from_read(text.as_bytes()).unwrap();
        assert_eq!(group_with(&parse("0::/a/b\n"), "memory"), Some((2, Path::new("a/b"))));
        assert_eq!(group_with(&parse("5:cpu:/a\n4:blkio,memory:/b\n0::/c\n"), "memory"), Some((1, Path::new("b"))));
    }

    #[test]
    fn room_in_version_2() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
        write("memory.current", "900\n");
        write("memory.stat", "anon 500\ninactive_file_x 1\ninactive_file 300\n");
        write("memory.max", "max\n");
        assert_eq!(Cgroup::in_folder(2, folder.path()).available(), None);
        write("memory.max", "1000\n");
        assert_eq!(Cgroup::in_folder(2, folder.path()).available(), Some(400));
        write("memory.high", "max\n");
        assert_eq!(Cgroup::in_folder(2, folder.path()).nearest_limit(), Some((1000, 400)));
        write("memory.high", "700\n");
        assert_eq!(Cgroup::in_folder(2, folder.path()).nearest_limit(), Some((700, 100)));
    }
}
