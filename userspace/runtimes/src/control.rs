//! Asks the runtime of a process to do something.

use memsampler_process::Process;

use crate::{RUNTIMES, runtime_titled};

/// Asks the process's runtime to load the library at `path`, a path inside the process, and waits for its answer.
///
/// Returns whether there was a runtime to ask. Only the process's mappings can tell whether the library was loaded.
pub fn load_library(process: &Process, path: &str) -> bool {
    RUNTIMES.iter().any(|runtime| (runtime.control.load_library)(process, path))
}

/// The environment variables that make a runtime wait at its start, as [`crate::AllocationDetail::Every`] needs.
pub fn wait_variables() -> impl Iterator<Item = (&'static str, &'static str)> {
    RUNTIMES.iter().filter_map(|runtime| runtime.control.wait_variable)
}

/// Whether the program will itself obey [`wait_variables`]. A script would pass them to a child that nobody resumes.
pub fn will_wait(process: &Process) -> bool {
    RUNTIMES.iter().any(|runtime| (runtime.control.will_wait)(process))
}

/// What memsampler speaks to the runtime of this name through, such as `diagnostics socket`.
pub fn channel(name: &str) -> Option<&'static str> {
    (runtime_titled(name)?.control.channel)(name)
}
