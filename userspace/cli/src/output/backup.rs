//! Keeps an existing file under another name when an output would replace it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::Path;

/// How a recording and a dump begin.
const SIGNATURES: [&[u8]; 2] = [memsampler_recording::SIGNATURE, b"\x7fELF"];
const MAX_BACKUPS: u32 = 100_000;

/// Whether the file was taken from a running process, and so cannot be made again as a report can.
pub fn is_irreplaceable(file: &File) -> io::Result<bool> {
    let mut input = BufReader::new(file);
    let start = input.fill_buf()?;
    let is_trace = memsampler_runtimes::trace::format_of(start).is_some();
    if is_trace || SIGNATURES.iter().any(|signature| start.starts_with(signature)) {
        return Ok(true);
    }
    Ok(memsampler_pprof::may_be_pprof(start) && memsampler_pprof::is_from_another_tool(input))
}

/// Renames `shop.msrec` to the first of `shop.old-1.msrec`, `shop.old-2.msrec` and so on that is free, and gives
/// that name. Gives `None` if the file is gone.
pub fn rename_to_backup(path: &Path) -> io::Result<Option<OsString>> {
    for number in 1..=MAX_BACKUPS {
        let name = backup_name(path, number);
        let kept = path.with_file_name(&name);
        // A rename replaces whatever has the name, so the name is claimed first.
        match File::create_new(&kept) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
            claimed => drop(claimed?),
        }
        return match std::fs::rename(path, &kept).inspect_err(|_| _ = std::fs::remove_file(&kept)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            renamed => renamed.map(|()| Some(name)),
        };
    }
    Err(io::Error::other(format!("{MAX_BACKUPS} earlier files of that name are kept already")))
}

fn backup_name(path: &Path, number: u32) -> OsString {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!(".old-{number}"));
    if let Some(ending) = path.extension() {
        name.push(".");
        name.push(ending);
    }
    name
}
