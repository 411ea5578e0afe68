//! Has a live runtime write a core file with its heap.

use memsampler_process::Process;

use super::Remote;
use crate::dotnet::Environment;
use crate::dotnet::commands::counted_string;
use crate::dotnet::heap::error::{Error, ensure_running};
use crate::dotnet::ipc::{self, Command};

const CREATE_DUMP: Command = Command(1, 1);
const DUMP_WITH_HEAP: u32 = 2;

impl Remote {
    /// The folder for temporary files, as the process names it.
    pub fn temporary_folder(process: &Process) -> String {
        Environment::read(process).variable("TMPDIR").filter(|path| path.starts_with('/')).unwrap_or("/tmp").to_owned()
    }

    /// Has the runtime write a dump with its heap to `path`, which is as the process sees it. The process waits meanwhile.
    pub fn dump(&self, path: &str) -> Result<(), Error> {
        ensure_running(&self.process)?;
        let opening = self.control.enter().map(|_| self.control.gate.opening()).ok_or(Error::Cancelled)?;
        // createdump takes the name for a template.
        let name = counted_string(&path.replace('%', "%%"));
        let is_verbose = 0u32;
        let payload = [&name[..], &DUMP_WITH_HEAP.to_le_bytes(), &is_verbose.to_le_bytes()].concat();
        self.client.request(CREATE_DUMP, &payload).map(drop).map_err(|error| match error {
            ipc::Error::Refused(code) => Error::DumpFailed(code),
            error => self.failure(opening, error.into()),
        })
    }
}
