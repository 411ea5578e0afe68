//! What a release consists of.

mod archives;
mod binary;
mod check;

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::shell::{command, root, run};
pub use check::check;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Release {
    tarball: PathBuf,
    deb: PathBuf,
}

fn folder() -> PathBuf {
    root().join("target/dist")
}

fn make_empty(folder: &Path) -> Result<()> {
    if folder.exists() {
        std::fs::remove_dir_all(folder)?;
    }
    Ok(std::fs::create_dir_all(folder)?)
}

pub fn make() -> Result<Release> {
    run(command("bash").arg("scripts/setup"))?;
    let binary = binary::build()?;
    let release = Release { tarball: archives::tarball(&binary)?, deb: archives::deb(&binary)? };
    println!("{}\n{}", release.tarball.display(), release.deb.display());
    Ok(release)
}
