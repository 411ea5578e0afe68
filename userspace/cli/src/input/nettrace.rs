//! Opens a `.nettrace` file, and chooses the process in one that may have many.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use memsampler_recording::schema::Process;
use memsampler_recording::{ProcessRecord, Recording};
use memsampler_runtimes::nettrace::{Error, ErrorKind};
use memsampler_runtimes::{TracedProcess, traced_processes};

use super::process_list::list_processes;

/// How a trace begins from version 6 on. Such a trace may hold many processes.
const VERSION_6_SIGNATURE: &[u8] = b"Nettrace\0\0\0\0";

fn with_advice(error: Error) -> anyhow::Error {
    match error.kind {
        ErrorKind::UnsupportedVersion(..) => {
            anyhow!("{error}; memsampler reads versions 4 to 6, which dotnet-trace writes")
        }
        _ => anyhow!("{error}; record it again"),
    }
}

pub fn read(mut input: impl BufRead, path: &Path, pid: Option<u32>) -> Result<Recording> {
    if !input.fill_buf()?.starts_with(VERSION_6_SIGNATURE) {
        return memsampler_session::import_nettrace(input, None).map_err(with_advice);
    }
    let processes = processes_in(path)?;
    let listed = list_processes(processes.iter());
    let Some(chosen) = processes.iter().find(|process| pid.is_none_or(|pid| pid == process.pid)) else {
        match pid.filter(|_| !processes.is_empty()) {
            Some(pid) => bail!("it has no events of pid {pid}, only of {listed}; change --pid"),
            None => bail!("it has no events of a .NET process; record it again with `--profile gc-verbose`"),
        }
    };
    let mut recording = memsampler_session::import_nettrace(input, Some(chosen.pid)).map_err(with_advice)?;
    if pid.is_none() && processes.len() > 1 {
        let warning = format!("the trace has events of {listed}; --pid chooses one");
        for record in recording.processes.values_mut() {
            record.quality.warnings.push(warning.clone());
        }
        // The other processes are listed too, so that no verdict takes the first one for the whole trace.
        for (id, process) in (2..).zip(processes.into_iter().skip(1)) {
            recording.processes.insert(id, ProcessRecord { process: Process { id, ..process }, ..Default::default() });
        }
    }
    Ok(recording)
}

/// Reads the file once before the import, to find the processes that have events. The busiest comes first.
fn processes_in(path: &Path) -> Result<Vec<Process>> {
    ensure!(path.is_file(), "a trace of version 6 is read twice, so it cannot come from a pipe; save it to a file");
    let processes = traced_processes(BufReader::new(File::open(path)?)).map_err(with_advice)?;
    let describe = |TracedProcess { pid, name, .. }| Process { pid, comm: name, ..Process::default() };
    Ok(processes.into_iter().map(describe).collect())
}
