//! Opens whatever holds a recording.

mod joined;
mod nettrace;
mod process_list;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use memsampler_recording::Recording;

use joined::{Rest, Scanner};
use process_list::list_processes;

/// `pid` chooses among the processes in the file.
pub fn open(path: &Path, pid: Option<u32>) -> Result<Recording> {
    let name = path.display();
    let file = File::open(path)
        .map_err(|error| anyhow!("cannot open {name}: {error}; check the path, and who owns the file"))?;
    read_to_end(file, path, pid).with_context(|| format!("cannot read {name}"))
}

/// Each format's reader stops at its end mark or at damage. What follows must not go unnoticed.
fn read_to_end(file: impl Read, path: &Path, pid: Option<u32>) -> Result<Recording> {
    let mut input = BufReader::with_capacity(1 << 16, Scanner::new(file));
    let mut recording = read(&mut input, path, pid)?;
    match joined::examine_rest(input, recording.damage.is_none())? {
        Rest::Nothing => {}
        Rest::AnotherFile(offset) => bail!(
            "it is several files joined together, and the second begins at byte {offset}; \
             split it with `head -c {offset}` and `tail -c +{}`",
            offset + 1
        ),
        Rest::Unknown(offset) => {
            let warning = format!("the recording ends at byte {offset}, and what follows it is no recording");
            recording.processes.values_mut().for_each(|record| record.quality.warnings.push(warning.clone()));
        }
    }
    if let Some(pid) = pid {
        keep_only(&mut recording, pid)?;
    }
    Ok(recording)
}

/// Goes by the first bytes, and not by the file's name.
fn read(mut input: impl BufRead, path: &Path, pid: Option<u32>) -> Result<Recording> {
    if memsampler_pprof::may_be_pprof(input.fill_buf()?) {
        // A profile does not name its process.
        return Ok(memsampler_pprof::import(input, &path.file_name().unwrap_or_default().to_string_lossy())?);
    }
    if input.fill_buf()?.starts_with(b"Nettrace") {
        return nettrace::read(input, path, pid);
    }
    Ok(Recording::read(input)?)
}

fn keep_only(recording: &mut Recording, pid: u32) -> Result<()> {
    let present = list_processes(recording.processes.values().map(|record| &record.process));
    recording.processes.retain(|_, record| record.process.pid == pid);
    ensure!(!recording.processes.is_empty(), "it has nothing of pid {pid}, only of {present}; change --pid");
    Ok(())
}
