//! What managed runtimes say about their code and their heaps.

use std::sync::Arc;

use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::Process;

/// What to ask of a runtime. Whatever is off costs the target nothing.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// Ask for the names of code that is already compiled.
    pub rundown: bool,
    /// Follow the names of code.
    pub names: bool,
    /// Follow garbage collections, finalizer runs and settings.
    pub collections: bool,
    /// memsampler started the process, so its runtime is not there yet.
    pub launched: bool,
}

/// Follows the runtime of one process.
pub struct Watcher {}

impl Watcher {
    /// Returns at once.
    pub fn start(_process: Arc<Process>, _options: Options) -> Self {
        Self {}
    }

    /// Whether the first names have arrived, or none will.
    pub fn is_ready(&self) -> bool {
        true
    }

    /// Takes the facts that arrived since the last call.
    pub fn drain(&self) -> Vec<RuntimeFact> {
        Vec::new()
    }

    /// Closes every stream.
    pub fn suspend(&self) {}

    /// Opens the streams again.
    pub fn resume(&self) {}

    /// Starts over after an exec.
    pub fn restart(&self) {}

    /// Stops cleanly.
    pub fn finish(&mut self) {}
}
