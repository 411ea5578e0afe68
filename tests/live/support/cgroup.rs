//! A memory cgroup for one test.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use memsampler_process::{Cgroup, Process};

pub struct TestCgroup(PathBuf);

impl TestCgroup {
    /// Beneath the test's own in version 1. Version 2 allows no children beside processes, so there it is at the top.
    pub fn with_limit(bytes: i64) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let own =
            Cgroup::all_of(&Process::open(std::process::id()).unwrap()).into_iter().find(|group| group.version == 1);
        let (parent, limit) = match own {
            Some(own) => {
                (Path::new("/sys/fs/cgroup/memory").join(own.path.strip_prefix("/").unwrap()), "memory.limit_in_bytes")
            }
            None => ("/sys/fs/cgroup".into(), "memory.max"),
        };
        let folder =
            parent.join(format!("memsampler-test-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed)));
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(folder.join(limit), bytes.to_string()).unwrap();
        Self(folder)
    }

    /// Sets the limit so that this much is left, even once the kernel has dropped what cached files it can.
    pub fn leave(&self, bytes: i64) {
        let is_version_1 = self.0.join("memory.limit_in_bytes").exists();
        let [usage, limit, droppable] = match is_version_1 {
            true => ["memory.usage_in_bytes", "memory.limit_in_bytes", "total_inactive_file"],
            false => ["memory.current", "memory.max", "inactive_file"],
        };
        let read = |name| std::fs::read_to_string(self.0.join(name)).unwrap();
        let droppable = memsampler_process::keyed_number(&read("memory.stat"), droppable).unwrap() as i64;
        let usage: i64 = read(usage).trim().parse().unwrap();
        std::fs::write(self.0.join(limit), (usage - droppable + bytes).to_string()).unwrap();
    }

    /// A group beneath this one.
    pub fn child(&self, name: &str) -> Self {
        std::fs::create_dir(self.0.join(name)).unwrap();
        Self(self.0.join(name))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The bytes of files that it holds in memory.
    pub fn cached(&self) -> i64 {
        let text = std::fs::read_to_string(self.0.join("memory.stat")).unwrap();
        ["cache", "file"].iter().find_map(|key| memsampler_process::keyed_number(&text, key)).unwrap() as i64
    }

    /// `command`, to be started in this group.
    pub fn wrap(&self, command: &Command) -> Command {
        let mut wrapped = Command::new("sh");
        wrapped.args(["-c", "echo $$ > \"$0\"/cgroup.procs && exec \"$@\""]).arg(&self.0);
        wrapped.arg(command.get_program()).args(command.get_args());
        wrapped
    }
}

impl Drop for TestCgroup {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.0);
    }
}
