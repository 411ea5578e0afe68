//! The processes that belong together: one with its descendants, or those of a cgroup.

use std::path::PathBuf;
use std::sync::Arc;

use crate::handle::Process;
use crate::listing::list_pids;
use crate::process_table::ProcessTable;

/// Which processes belong to a service beside its main one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Scope {
    /// None.
    #[default]
    Alone,
    /// Its descendants, present and future.
    Descendants,
    /// All in the cgroup with this folder, and in the cgroups beneath it.
    Cgroup(PathBuf),
}

impl Scope {
    /// The cgroup's folder as text, or nothing.
    pub fn cgroup_name(&self) -> String {
        if let Self::Cgroup(folder) = self { folder.display().to_string() } else { String::new() }
    }
}

/// What a user has asked to be measured.
#[derive(Debug, Clone)]
pub struct Service {
    /// The process that was named. In a cgroup it is the root of the tree that has the most memory.
    pub main: Arc<Process>,
    /// Which others belong to it.
    pub scope: Scope,
}

impl Service {
    /// The pids of the other processes as of now, largest first.
    pub fn others(&self) -> Vec<u32> {
        let main = self.main.pid();
        match &self.scope {
            Scope::Alone => Vec::new(),
            // That spares a lone process the reading of the whole host's table.
            Scope::Descendants if self.main.is_known_to_be_childless() => Vec::new(),
            Scope::Descendants => ProcessTable::of_host().descendants(main),
            Scope::Cgroup(folder) => {
                let table = ProcessTable::of(list_pids(std::slice::from_ref(folder)));
                table.largest_first(table.0.keys().copied().filter(|&pid| pid != main))
            }
        }
    }
}

impl Process {
    /// A kernel without `CONFIG_PROC_CHILDREN` does not list children.
    fn is_known_to_be_childless(&self) -> bool {
        self.open_proc(&format!("task/{}/children", self.pid())).is_ok() && self.count_children() == 0
    }
}
