//! What `/proc` says about one thread of the target.

use memsampler_process::Process;

#[derive(Clone, Copy)]
pub(crate) struct Thread<'process> {
    pub process: &'process Process,
    pub id: u32,
}

impl Thread<'_> {
    /// A field of the thread's `status` file.
    pub fn status(&self, key: &str) -> Option<String> {
        let text = self.process.read_proc(&format!("task/{}/status", self.id)).ok()?;
        text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().to_owned()))
    }

    pub fn has_ended(&self) -> bool {
        self.status("State").is_none_or(|state| state.starts_with(['Z', 'X']))
    }
}
