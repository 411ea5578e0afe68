//! The environment that the target started with.

use std::path::{Path, PathBuf};

use memsampler_process::Process;

#[derive(Default)]
pub(crate) struct Environment(pub Vec<(String, String)>);

impl Environment {
    /// Empty if it cannot be read.
    pub fn read(process: &Process) -> Self {
        Self(process.environment().unwrap_or_default())
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.prefixed("", name)
    }

    /// The variable whose name is `prefix` and then `name`. An empty one counts as not set.
    pub fn prefixed(&self, prefix: &str, name: &str) -> Option<&str> {
        let (_, value) = self.0.iter().find(|(key, _)| key.strip_prefix(prefix) == Some(name))?;
        Some(value.as_str()).filter(|value| !value.is_empty())
    }

    /// Where a path may lie in the target's root. The target may have changed directory since it used a relative one.
    pub fn absolute(&self, process: &Process, path: &Path) -> Vec<PathBuf> {
        if path.is_absolute() {
            return vec![path.to_owned()];
        }
        let directories = [linked_path(process, "cwd"), self.variable("PWD").map(PathBuf::from)];
        directories.into_iter().flatten().map(|directory| directory.join(path)).collect()
    }
}

/// What a link such as `/proc/PID/cwd` points to, as a path in the target's root.
pub(crate) fn linked_path(process: &Process, link: &str) -> Option<PathBuf> {
    let read = |link| std::fs::read_link(process.proc_path(link)).ok();
    Some(Path::new("/").join(read(link)?.strip_prefix(read("root")?).ok()?))
}
