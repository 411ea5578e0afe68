//! Debian's packages, unpacked in the user's cache and never installed.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Machine;
use crate::shell::{cache, command, output, run};

/// The folder that holds the files of the package `name`.
pub fn unpacked(machine: &Machine, name: &str) -> Result<PathBuf> {
    let folder = cache()?.join(format!("{name}_{}", machine.architecture));
    if !folder.exists() {
        let work = tempfile::tempdir_in(cache()?)?;
        let package = format!("{name}:{}", machine.architecture);
        let download = ["download", "-qq", "-o", "APT::Sandbox::User=root", &package];
        run(command("apt-get").args(download).current_dir(&work))?;
        let file = std::fs::read_dir(&work)?.next().with_context(|| format!("apt-get fetched no {package}"))??;
        run(command("dpkg-deb").arg("-x").arg(file.path()).arg(work.path().join("files")))?;
        std::fs::rename(work.path().join("files"), &folder)?;
    }
    Ok(folder)
}

/// The release of the newest kernel of a series such as `6.1`.
pub fn newest_kernel(machine: &Machine, series: &str) -> Result<String> {
    let names = output(command("apt-cache").args(["pkgnames", &format!("linux-image-{series}.")]))?;
    let releases = names.lines().filter_map(|name| name.strip_prefix("linux-image-"));
    let of_flavour = |release: &&str| {
        let version = release.strip_suffix(machine.flavour).and_then(|version| version.strip_suffix('-'));
        version.is_some_and(|version| version.ends_with(|last: char| last.is_ascii_digit()))
    };
    let numbers = |release: &&str| -> Vec<u32> {
        release.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
    };
    let newest = releases.filter(of_flavour).max_by_key(numbers).map(str::to_owned);
    newest.with_context(|| format!("apt knows no Linux {series} for {}; Debian 12 has 6.1 and 6.12", machine.flavour))
}
