//! Opens whatever holds a recording.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use memsampler_recording::Recording;

pub fn open(path: &Path) -> Result<Recording> {
    let name = path.display();
    let file = File::open(path)
        .map_err(|error| anyhow!("cannot open {name}: {error}; check the path, and who owns the file"))?;
    Recording::read(BufReader::new(file)).with_context(|| format!("cannot read {name}"))
}
