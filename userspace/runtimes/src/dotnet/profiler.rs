//! Makes the runtime load a library, by offering it as a profiler.
//!
//! The runtime opens the library, finds no profiler in it, closes it and answers with an error. A library that was
//! linked with `-z nodelete` stays loaded. All this happens before the runtime checks whether it already has a
//! profiler, so an existing profiler is not disturbed.

use std::sync::Arc;
use std::time::Duration;

use memsampler_process::Process;

use super::commands::counted_string;
use super::ipc::Command;
use super::locate::{self, Threads};

const ATTACH_PROFILER: Command = Command(3, 1);
/// The command may queue behind a rundown.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

/// Asks the process's runtime to load the library at `path`, a path inside the process, and waits for its answer.
///
/// Returns whether there was a runtime to ask. Only the process's mappings can tell whether the library was loaded.
pub(super) fn load_library(process: &Process, path: &str) -> bool {
    // The socket opens before the runtime can safely answer on it.
    if !Threads::read(process).has_finalizer {
        return false;
    }
    let Some(client) = locate::listening(process, &Arc::default(), true) else { return false };
    let timeout_ms = 1000u32.to_le_bytes();
    let class_id = [0; 16];
    let client_data_size = 0u32.to_le_bytes();
    let payload = [&timeout_ms[..], &class_id, &counted_string(path), &client_data_size].concat();
    let _ = client.with_timeout(REPLY_TIMEOUT).request(ATTACH_PROFILER, &payload);
    true
}
