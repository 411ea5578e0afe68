//! The folder in which a release is built.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::shell::root;

pub fn folder() -> PathBuf {
    root().join("target/dist")
}

pub fn make_empty(folder: &Path) -> Result<()> {
    if folder.exists() {
        std::fs::remove_dir_all(folder)?;
    }
    Ok(std::fs::create_dir_all(folder)?)
}
