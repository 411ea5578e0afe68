//! The environment that the target started with, read as its runtime reads it.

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

    /// A setting of the runtime, under either of its prefixes.
    pub fn knob(&self, name: &str) -> Option<&str> {
        self.prefixed("DOTNET_", name).or_else(|| self.prefixed("COMPlus_", name))
    }

    /// Numbers in the environment are hexadecimal, with or without `0x`.
    pub fn number(&self, name: &str) -> Option<u64> {
        leading_number(self.knob(name)?, 16)
    }

    fn prefixed(&self, prefix: &str, name: &str) -> Option<&str> {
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

/// Reads a number as C's `strtoull` does: after `0x` it is hexadecimal, and whatever follows the digits is ignored.
pub(super) fn leading_number(text: &str, radix: u32) -> Option<u64> {
    let text = text.trim_start().to_ascii_lowercase();
    let (digits, radix) = text.strip_prefix("0x").map_or((text.as_str(), radix), |digits| (digits, 16));
    u64::from_str_radix(digits.split(|letter: char| !letter.is_digit(radix)).next()?, radix).ok()
}

/// What a link such as `/proc/PID/cwd` points to, as a path in the target's root.
pub(super) fn linked_path(process: &Process, link: &str) -> Option<PathBuf> {
    let read = |link| std::fs::read_link(process.proc_path(link)).ok();
    Some(Path::new("/").join(read(link)?.strip_prefix(read("root")?).ok()?))
}
