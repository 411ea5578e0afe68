//! Reads the cgroup's memory accounting, which is what alerts, Kubernetes and the OOM killer go by.

mod process_count;

use memsampler_facts::ledger::{CgroupState, OwnCgroup};
use memsampler_process::{Cgroup, Process, keyed_number};

/// The group whose limit the process would meet first, or else its own.
pub(crate) fn state(process: &Process) -> Option<CgroupState> {
    let groups = Cgroup::all_of(process);
    let nearest = Cgroup::tightest(&groups)?;
    let own = groups.first().filter(|own| own.path != nearest.path).and_then(state_of).map(|own| OwnCgroup {
        working_set: own.working_set(),
        usage: own.usage,
        processes: own.processes,
        path: own.path,
    });
    Some(CgroupState { own, ..state_of(nearest)? })
}

fn state_of(group: &Cgroup) -> Option<CgroupState> {
    let path = group.path.to_string_lossy().into_owned();
    let state = from_files(group.version, |name| group.read(name))?;
    Some(CgroupState {
        path,
        usage: group.usage()?,
        limit: group.limit(),
        processes: process_count::of(group),
        ..state
    })
}

fn from_files(version: u32, read: impl Fn(&str) -> Option<String>) -> Option<CgroupState> {
    let text = read("memory.stat")?;
    let stat = |key| keyed_number(&text, key).unwrap_or(0);
    let file = |name| read(name).and_then(|text| text.trim().parse().ok()).unwrap_or(0);
    let mut state = CgroupState { version, ..CgroupState::default() };
    // Both versions count tmpfs as a part of the page cache.
    if version == 1 {
        state.anonymous = stat("total_rss");
        state.tmpfs = stat("total_shmem");
        state.page_cache = stat("total_cache").saturating_sub(state.tmpfs);
        state.mapped = stat("total_mapped_file");
        state.inactive_file = stat("total_inactive_file");
        state.active_file = Some(stat("total_active_file"));
        state.dirty = stat("total_dirty").saturating_add(stat("total_writeback"));
        // Only the root of the hierarchy has this file, and its usage leaves the kernel's memory out.
        let is_root = read("release_agent").is_some();
        state.kernel = if is_root { 0 } else { file("memory.kmem.usage_in_bytes") };
        state.sockets = file("memory.kmem.tcp.usage_in_bytes");
        state.swap = stat("total_swap");
    } else {
        state.anonymous = stat("anon");
        state.tmpfs = stat("shmem");
        state.page_cache = stat("file").saturating_sub(state.tmpfs);
        state.mapped = stat("file_mapped");
        state.inactive_file = stat("inactive_file");
        state.active_file = Some(stat("active_file"));
        state.dirty = stat("file_dirty").saturating_add(stat("file_writeback"));
        // Before Linux 5.18 the file lists the parts of the kernel's memory, but not their total.
        let parts = ["kernel_stack", "pagetables", "percpu", "slab"].map(stat).iter().sum();
        state.sockets = stat("sock");
        state.kernel = stat("kernel").max(parts) + state.sockets;
        state.reclaimable_kernel = stat("slab_reclaimable");
        state.hugetlb = stat("hugetlb");
        state.swap = file("memory.swap.current");
    }
    Some(state)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(version: u32, files: &[(&str, &str)]) -> CgroupState {
        from_files(version, |name| files.iter().find(|file| file.0 == name).map(|file| file.1.to_owned())).unwrap()
    }

    #[test]
    fn reads_version_2() {
        let stat = "anon 100\nfile 70\nkernel 9\nkernel_stack 2\nsock 1\nshmem 30\nfile_mapped 20\nfile_dirty 3\n\
                    file_writeback 1\ninactive_file 15\nactive_file 25\nslab_reclaimable 6\n";
        let found = read(2, &[("memory.stat", stat), ("memory.swap.current", "5\n")]);
        assert_eq!([found.anonymous, found.page_cache, found.tmpfs, found.swap], [100, 40, 30, 5]);
        assert_eq!([found.kernel, found.sockets, found.reclaimable_kernel], [10, 1, 6]);
        assert_eq!([found.mapped, found.inactive_file, found.dirty], [20, 15, 4]);
        assert_eq!(found.active_file, Some(25));
    }

    #[test]
    fn version_1_keeps_sockets_apart_and_its_root_has_no_kernel_memory() {
        let mut files = vec![
            ("memory.stat", "rss 1\ntotal_rss 100\ntotal_cache 70\ntotal_shmem 30\n"),
            ("memory.kmem.usage_in_bytes", "9\n"),
            ("memory.kmem.tcp.usage_in_bytes", "4\n"),
        ];
        let found = read(1, &files);
        assert_eq!([found.anonymous, found.page_cache, found.tmpfs, found.kernel, found.sockets], [100, 40, 30, 9, 4]);
        files.push(("release_agent", "\n"));
        assert_eq!(read(1, &files).kernel, 0);
    }
}
