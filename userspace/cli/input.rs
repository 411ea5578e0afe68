//! Opens whatever holds a recording.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use memsampler_recording::Recording;
use memsampler_runtimes::nettrace::ErrorKind;

pub fn open(path: &Path) -> Result<Recording> {
    let name = path.display();
    let file = File::open(path)
        .map_err(|error| anyhow!("cannot open {name}: {error}; check the path, and who owns the file"))?;
    read(BufReader::with_capacity(1 << 16, file), path).with_context(|| format!("cannot read {name}"))
}

/// Goes by the first bytes, and not by the file's name.
fn read(mut input: impl BufRead, path: &Path) -> Result<Recording> {
    if memsampler_pprof::may_be_pprof(input.fill_buf()?) {
        // A profile does not name its process.
        return Ok(memsampler_pprof::import(input, &path.file_name().unwrap_or_default().to_string_lossy())?);
    }
    if !input.fill_buf()?.starts_with(b"Nettrace") {
        return Ok(Recording::read(input)?);
    }
    memsampler_session::import_nettrace(input).map_err(|error| match error.kind {
        ErrorKind::UnsupportedVersion(..) => {
            anyhow!("{error}; memsampler reads versions 4 and 5, which `dotnet-trace collect` writes")
        }
        _ => anyhow!("{error}; record it again"),
    })
}
