//! The cgroup's own view, which is what the OOM killer goes by.

use memsampler_facts::ledger::CgroupState;
use memsampler_process::{Cgroup, Process, keyed_number};

pub(crate) fn state(process: &Process) -> Option<CgroupState> {
    let group = Cgroup::tightest_of(process)?;
    let path = group.path.to_string_lossy().into_owned();
    let state = from_files(group.version, |name| group.read(name))?;
    Some(CgroupState { path, usage: group.usage()?, limit: group.limit(), ..state })
}

fn from_files(version: u32, read: impl Fn(&str) -> Option<String>) -> Option<CgroupState> {
    let text = read("memory.stat")?;
    let stat = |key| keyed_number(&text, key).unwrap_or(0);
    let file = |name| read(name).and_then(|text| text.trim().parse().ok()).unwrap_or(0);
    let (anonymous, cached, tmpfs, mapped, inactive_file, kernel, swap) = if version == 1 {
        let kernel = file("memory.kmem.usage_in_bytes");
        (
            stat("total_rss"),
            stat("total_cache"),
            stat("total_shmem"),
            stat("total_mapped_file"),
            stat("total_inactive_file"),
            kernel,
            stat("total_swap"),
        )
    } else {
        // Before Linux 5.18 there are only the parts.
        let parts = ["kernel_stack", "pagetables", "percpu", "slab"].map(stat).iter().sum();
        let kernel = stat("kernel").max(parts) + stat("sock");
        (
            stat("anon"),
            stat("file"),
            stat("shmem"),
            stat("file_mapped"),
            stat("inactive_file"),
            kernel,
            file("memory.swap.current"),
        )
    };
    let processes = read("cgroup.procs").map_or(0, |list| list.lines().count() as u32);
    let page_cache = cached.saturating_sub(tmpfs);
    Some(CgroupState {
        version,
        anonymous,
        page_cache,
        tmpfs,
        kernel,
        swap,
        mapped,
        inactive_file,
        processes,
        ..CgroupState::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_version_2() {
        let stat = "anon 100\nfile 70\nkernel 9\nkernel_stack 2\nsock 1\nshmem 30\nfile_mapped 20\ninactive_file 15\n";
        let files = [("memory.stat", stat), ("memory.swap.current", "5\n"), ("cgroup.procs", "1\n7\n")];
        let found =
            from_files(2, |name| files.iter().find(|file| file.0 == name).map(|file| file.1.to_owned())).unwrap();
        let sizes = [
            found.anonymous,
            found.page_cache,
            found.tmpfs,
            found.kernel,
            found.swap,
            found.mapped,
            found.inactive_file,
        ];
        assert_eq!((sizes, found.processes), ([100, 40, 30, 10, 5, 20, 15], 2));
    }
}
