//! Makes a recording fit to be kept in the repository: small, and without the names of the machine that made it.

use std::cmp::Reverse;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Error, Result};
use memsampler_recording::schema::Contents;
use memsampler_recording::{Recording, Tables};

use crate::shell::root;

/// A look's smallest rows take most of a recording, and decide nothing.
const MAX_ROWS: usize = 100;

pub fn keep(from: &Path, to: &Path) -> Result<()> {
    let mut recording = Recording::read(BufReader::new(File::open(from)?))?;
    recording.header.host.clear();
    recording.tables = without_local_paths(&recording.tables)?;
    for record in recording.processes.values_mut() {
        record.contents.iter_mut().for_each(shorten);
    }
    Ok(recording.write_whole(File::create(to)?)?)
}

fn without_local_paths(tables: &Tables) -> Result<Tables> {
    let checkout = root().display().to_string();
    let cache = std::env::home_dir().unwrap_or_default().join(".cache").display().to_string();
    let mut cleaned = Tables::default();
    for mut definitions in tables.definitions() {
        let modules = definitions.modules.iter_mut().map(|module| &mut module.path);
        let frames = definitions.frames.iter_mut().flat_map(|frame| [&mut frame.file, &mut frame.name]);
        for text in modules.chain(frames) {
            *text = text.replace(&checkout, "/checkout").replace(&cache, "/cache");
        }
        cleaned.extend(definitions).map_err(Error::msg)?;
    }
    Ok(cleaned)
}

fn shorten(look: &mut Contents) {
    look.rows.sort_by_key(|row| Reverse(row.bytes));
    look.rows.truncate(MAX_ROWS);
}
