//! Opens a runtime's own trace file, and chooses the process in one that may have many.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use memsampler_recording::schema::Process;
use memsampler_recording::{ProcessRecord, Recording};
use memsampler_runtimes::trace::{Error, ErrorKind, TraceFormat, TracedProcess};

use super::process_list::list_processes;

fn with_advice(format: &TraceFormat, error: Error) -> anyhow::Error {
    match error.kind {
        ErrorKind::UnsupportedVersion(..) => anyhow!("{error}; {}", format.supported_versions),
        _ => anyhow!("{error}; record it again"),
    }
}

pub fn read(format: &TraceFormat, mut input: impl BufRead, path: &Path, pid: Option<u32>) -> Result<Recording> {
    if !(format.has_many_processes)(input.fill_buf()?) {
        return memsampler_session::import_trace(format, input, None).map_err(|error| with_advice(format, error));
    }
    let processes = processes_in(format, path)?;
    let listed = list_processes(processes.iter());
    let Some(chosen) = processes.iter().find(|process| pid.is_none_or(|pid| pid == process.pid)) else {
        match pid.filter(|_| !processes.is_empty()) {
            Some(pid) => bail!("it has no events of pid {pid}, only of {listed}; change --pid"),
            None => bail!(format.no_processes),
        }
    };
    let mut recording = memsampler_session::import_trace(format, input, Some(chosen.pid))
        .map_err(|error| with_advice(format, error))?;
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
fn processes_in(format: &TraceFormat, path: &Path) -> Result<Vec<Process>> {
    ensure!(path.is_file(), format.needs_a_file);
    let processes =
        (format.list_processes)(&mut BufReader::new(File::open(path)?)).map_err(|error| with_advice(format, error))?;
    let describe = |TracedProcess { pid, name, .. }| Process { pid, comm: name, ..Process::default() };
    Ok(processes.into_iter().map(describe).collect())
}
