//! Reads the cgroup's memory accounting, which is what the OOM killer acts on.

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
    let mut state = CgroupState { version, ..CgroupState::default() };
    // Both versions count tmpfs as a part of the page cache.
    if version == 1 {
        state.anonymous = stat("total_rss");
        state.tmpfs = stat("total_shmem");
        state.page_cache = stat("total_cache").saturating_sub(state.tmpfs);
        state.mapped = stat("total_mapped_file");
        state.inactive_file = stat("total_inactive_file");
        state.kernel = file("memory.kmem.usage_in_bytes");
        state.swap = stat("total_swap");
    } else {
        state.anonymous = stat("anon");
        state.tmpfs = stat("shmem");
        state.page_cache = stat("file").saturating_sub(state.tmpfs);
        state.mapped = stat("file_mapped");
        state.inactive_file = stat("inactive_file");
        // Before Linux 5.18 the file lists the parts of the kernel's memory, but not their total.
        let parts = ["kernel_stack", "pagetables", "percpu", "slab"].map(stat).iter().sum();
        state.kernel = stat("kernel").max(parts) + stat("sock");
        state.swap = file("memory.swap.current");
    }
    state.processes = read("cgroup.procs").map_or(0, |list| list.lines().count() as u32);
    Some(state)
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
