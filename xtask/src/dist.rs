//! What a release consists of.

mod archives;
mod binary;
mod check;
mod folder;

use anyhow::Result;

use crate::shell::{command, run};
use archives::Release;
pub use check::check;

pub fn make() -> Result<Release> {
    run(command("bash").arg("scripts/setup"))?;
    let binary = binary::build()?;
    let release = Release { tarball: archives::tarball(&binary)?, deb: archives::deb(&binary)? };
    println!("{}\n{}", release.tarball.display(), release.deb.display());
    Ok(release)
}
