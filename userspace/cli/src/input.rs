//! Opens a recording, an agent's folder, a runtime's trace file or a pprof file.

mod folder;
mod joined;
mod process_list;
mod trace;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use memsampler_recording::Recording;

use joined::{Scanner, TrailingData};
use process_list::list_processes;

/// Reads the file as a recording. `pid` chooses among the processes in it.
pub fn open(path: &Path, pid: Option<u32>) -> Result<Recording> {
    let name = path.display();
    if path.is_dir() {
        return folder::open(path, pid).with_context(|| format!("cannot read {name}"));
    }
    let file = File::open(path)
        .map_err(|error| anyhow!("cannot open {name}: {error}; check the path, and who owns the file"))?;
    read_to_end(file, path, pid).with_context(|| format!("cannot read {name}"))
}

/// Reads the file, and then checks what follows the end mark or the damage at which its format's reader stopped.
fn read_to_end(file: impl Read, path: &Path, pid: Option<u32>) -> Result<Recording> {
    let mut input = BufReader::with_capacity(1 << 16, Scanner::new(file));
    let mut recording = read(&mut input, path, pid)?;
    match joined::check_trailing_data(input, recording.damage.is_none())? {
        TrailingData::Nothing => {}
        TrailingData::AnotherFile(offset) => bail!(
            "it is several files joined together, and the second begins at byte {offset}; \
             split it with `head -c {offset}` and `tail -c +{}`",
            offset + 1
        ),
        TrailingData::Unknown(offset) => {
            let warning = format!("the recording ends at byte {offset}, and what follows it is no recording");
            for record in recording.processes.values_mut() {
                record.quality.warnings.push(warning.clone());
            }
        }
    }
    if let Some(pid) = pid {
        keep_only(&mut recording, pid)?;
    }
    Ok(recording)
}

/// Chooses the format by the file's first bytes, and not by its name.
fn read(mut input: impl BufRead, path: &Path, pid: Option<u32>) -> Result<Recording> {
    if memsampler_pprof::may_be_pprof(input.fill_buf()?) {
        // A profile does not name its process.
        return Ok(memsampler_pprof::import(input, &path.file_name().unwrap_or_default().to_string_lossy())?);
    }
    if let Some(format) = memsampler_runtimes::trace::format_of(input.fill_buf()?) {
        return trace::read(format, input, path, pid);
    }
    Ok(Recording::read(input)?)
}

fn keep_only(recording: &mut Recording, pid: u32) -> Result<()> {
    let all = recording.with_members().flat_map(|one| one.processes.values()).map(|record| &record.process);
    let present = list_processes(Vec::from_iter(all).into_iter());
    let has_it = |one: &Recording| one.processes.values().any(|record| record.process.pid == pid);
    // Where a pid has been reused, the latest process that had it is taken.
    if let Some(member) = std::mem::take(&mut recording.members).into_values().rfind(has_it) {
        *recording = member;
    }
    recording.processes.retain(|_, record| record.process.pid == pid);
    ensure!(!recording.processes.is_empty(), "it has nothing of pid {pid}, only of {present}; change --pid");
    Ok(())
}
