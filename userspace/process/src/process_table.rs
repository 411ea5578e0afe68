//! The processes of the host at one moment, with their parents and sizes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;

use procfs_core::FromRead;
use procfs_core::process::Stat;

use crate::host::page_size;
use crate::listing::list_pids;

/// One process, as it was when the table was read.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub(crate) parent: u32,
    pub(crate) comm: String,
    pub(crate) rss: u64,
}

impl Entry {
    /// `None` for a process that has gone, and for a zombie or a kernel thread, neither of which has any memory.
    fn read(pid: u32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = Stat::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()?;
        // A process whose main thread has exited looks like a zombie, but has further threads.
        let has_memory = stat.vsize > 0 || stat.num_threads > 1;
        has_memory.then(|| Self {
            parent: stat.ppid as u32,
            comm: stat.comm,
            rss: stat.rss.saturating_mul(page_size()),
        })
    }
}

/// Processes by pid. memsampler itself is never among them.
pub(crate) struct ProcessTable(pub(crate) BTreeMap<u32, Entry>);

impl ProcessTable {
    pub(crate) fn of_host() -> Self {
        Self::of(list_pids(&[]))
    }

    pub(crate) fn of(pids: impl IntoIterator<Item = u32>) -> Self {
        Self(pids.into_iter().filter_map(|pid| Some((pid, Entry::read(pid)?))).collect())
    }

    /// The parent of `pid`, then its parent, and so on. Reused pids can make a cycle, so the walk is bounded.
    fn ancestors(&self, pid: u32) -> impl Iterator<Item = u32> {
        let parent_of = |pid: &u32| Some(self.0.get(pid)?.parent);
        std::iter::successors(parent_of(&pid), parent_of).take(self.0.len())
    }

    /// All that descend from `root`, largest first.
    pub(crate) fn descendants(&self, root: u32) -> Vec<u32> {
        let pids = self.0.keys().copied();
        self.largest_first(pids.filter(|&pid| pid != root && self.ancestors(pid).any(|ancestor| ancestor == root)))
    }

    pub(crate) fn largest_first(&self, pids: impl Iterator<Item = u32>) -> Vec<u32> {
        let mut pids: Vec<u32> = pids.collect();
        pids.sort_by_key(|pid| std::cmp::Reverse(self.0.get(pid).map(|entry| entry.rss)));
        pids
    }

    /// Groups `pids` under those of them that descend from no other. The tree with the most memory comes first.
    pub(crate) fn trees(&self, pids: &BTreeSet<u32>) -> Vec<ProcessTree> {
        let mut trees: HashMap<u32, ProcessTree> = HashMap::new();
        for (&pid, entry) in self.0.iter().filter(|(pid, _)| pids.contains(pid)) {
            let root = self.ancestors(pid).filter(|ancestor| pids.contains(ancestor)).last().unwrap_or(pid);
            let tree = trees.entry(root).or_insert(ProcessTree { root, processes: 0, rss: 0 });
            tree.processes += 1;
            tree.rss += entry.rss;
        }
        let mut trees: Vec<ProcessTree> = trees.into_values().collect();
        trees.sort_by_key(|tree| (std::cmp::Reverse(tree.rss), tree.root));
        trees
    }
}

/// A process and some of its descendants.
#[derive(Debug, PartialEq)]
pub(crate) struct ProcessTree {
    pub(crate) root: u32,
    pub(crate) processes: usize,
    /// The sum over all of them, in which a shared page counts for each.
    pub(crate) rss: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is a pid, its parent and its size.
    fn table(rows: &[(u32, u32, u64)]) -> ProcessTable {
        ProcessTable(rows.iter().map(|&(pid, parent, rss)| (pid, Entry { parent, comm: String::new(), rss })).collect())
    }

    #[test]
    fn a_tree_reaches_through_processes_that_were_not_asked_for() {
        let table = table(&[(1, 0, 1), (10, 1, 5), (11, 10, 1), (12, 11, 30), (20, 1, 20)]);
        assert_eq!(table.descendants(10), [12, 11]);
        let expected =
            [ProcessTree { root: 10, processes: 2, rss: 35 }, ProcessTree { root: 20, processes: 1, rss: 20 }];
        assert_eq!(table.trees(&[10, 12, 20].into()), expected);
    }

    #[test]
    fn a_cycle_of_reused_pids_ends() {
        assert_eq!(table(&[(5, 6, 1), (6, 5, 1), (7, 1, 1)]).descendants(5), [6]);
    }
}
