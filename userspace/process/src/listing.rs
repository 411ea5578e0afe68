//! The pids in some cgroups, or on the host.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// The memory controller of version 1, version 2, and the other two places where systemd keeps its units.
const MOUNTS: [&str; 4] =
    ["/sys/fs/cgroup/memory", "/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd"];
const MEMBERS: &str = "cgroup.procs";
const MAX_GROUPS: usize = 1 << 16;

/// Returns the folder of a cgroup, given that folder or its path as in `/proc/PID/cgroup`.
pub fn cgroup_folder(path: &Path) -> Option<PathBuf> {
    cgroup_folders(path).next()
}

/// The same in each hierarchy that has it.
pub(crate) fn cgroup_folders(path: &Path) -> impl Iterator<Item = PathBuf> {
    let within = path.strip_prefix("/").unwrap_or(path);
    let is_plain = within.components().all(|part| matches!(part, Component::Normal(_)));
    let mounted = MOUNTS.iter().filter(move |_| is_plain).map(move |mount| Path::new(mount).join(within));
    let itself = path.is_absolute().then(|| path.to_owned());
    itself.into_iter().chain(mounted).filter(|folder| folder.join(MEMBERS).exists())
}

fn add_tree(root: PathBuf, pids: &mut HashSet<u32>) {
    let mut folders = vec![root];
    for _ in 0..MAX_GROUPS {
        let Some(folder) = folders.pop() else { return };
        let members = std::fs::read_to_string(folder.join(MEMBERS)).unwrap_or_default();
        // A process outside our pid namespace is listed as 0.
        pids.extend(members.lines().filter_map(|line| line.parse::<u32>().ok()).filter(|&pid| pid != 0));
        // A group has dozens of files, and its count of links tells whether there is any folder among them.
        if folder.metadata().is_ok_and(|found| found.nlink() != 2) {
            let entries = std::fs::read_dir(&folder).into_iter().flatten().flatten();
            let groups = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.extend(groups.map(|entry| entry.path()));
        }
    }
}

/// Lists the pids in `cgroups`, or on the host if there are none. A missing cgroup is no error, since its service may
/// be restarting.
pub fn list_pids(cgroups: &[PathBuf]) -> HashSet<u32> {
    let mut pids = HashSet::new();
    if cgroups.is_empty() {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        pids.extend(entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok()));
    }
    for folder in cgroups.iter().filter_map(|path| cgroup_folder(path)) {
        add_tree(folder, &mut pids);
    }
    pids.remove(&std::process::id());
    pids
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_descendants_but_never_itself_or_strangers() {
        let root = tempfile::tempdir().unwrap();
        for (group, members) in
            [("a", format!("11\n0\n{}\n", std::process::id())), ("a/b/c", "12\n".into()), ("d", "13\n".into())]
        {
            std::fs::create_dir_all(root.path().join(group)).unwrap();
            std::fs::write(root.path().join(group).join(MEMBERS), members).unwrap();
        }
        assert_eq!(list_pids(&[root.path().join("a"), root.path().join("gone")]), [11, 12].into());
        assert!(list_pids(&[root.path().join("gone")]).is_empty());
    }

    #[test]
    fn the_host_has_our_parent() {
        let all = list_pids(&[]);
        assert!(all.contains(&std::os::unix::process::parent_id()) && !all.contains(&std::process::id()));
    }
}
