//! Snapshots and dumps of the managed heap of a live process.

use std::sync::Arc;
use std::time::Duration;

use memsampler_process::Process;

use crate::RUNTIMES;
use crate::api::environment::Environment;
pub use crate::api::heap::{Control, Error, Gap, HeapReader, Snapshot};

/// Opens the heap of the first runtime that the process has. This does not yet disturb the process.
pub fn open(process: &Arc<Process>, control: &Control) -> Result<Box<dyn HeapReader>, Error> {
    for runtime in RUNTIMES {
        if let Some(reader) = (runtime.heap.open)(process, control)? {
            return Ok(reader);
        }
    }
    Err(if process.wait_for_exit(Duration::ZERO) { Error::Exited } else { Error::Unsupported })
}

/// The folder for temporary files, as the process names it. A dump goes there by default.
pub fn temporary_folder(process: &Process) -> String {
    Environment::read(process).variable("TMPDIR").filter(|path| path.starts_with('/')).unwrap_or("/tmp").to_owned()
}
