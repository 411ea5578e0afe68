//! Lists a file's processes in a message.

use memsampler_recording::schema::Process;

const MAX_LISTED: usize = 8;

/// Returns a list such as `pid 12 (Shop), pid 34 (dotnet)`.
pub fn list_processes<'a>(processes: impl ExactSizeIterator<Item = &'a Process>) -> String {
    let more = (processes.len() > MAX_LISTED).then(|| format!("{} more", processes.len() - MAX_LISTED));
    let listed = processes.take(MAX_LISTED).map(|process| format!("pid {} ({})", process.pid, process.comm));
    Vec::from_iter(listed.chain(more)).join(", ")
}
