//! Debian's packages, unpacked in the user's cache and never installed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::machine::Machine;
use crate::shell::{cache, command, output, root, run};

/// Debian 12 has the C library that its cross compiler links against, and Debian 13 the later kernels.
const SUITES: [&str; 2] = ["bookworm", "trixie"];
const SOURCE: &str = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian";
/// What the native tests run, and what the cross build links.
pub const TOOLS: &str = "base-files bash coreutils dash gcc grep gzip libc6-dev libelf-dev libjemalloc2 mount musl-tools sed \
    util-linux zlib1g-dev";
/// Unpacks the packages in the current folder into its argument, with none of their scripts.
const UNPACK: &str = r#"set -o pipefail
    for name in bin lib sbin; do mkdir -p "$0/usr/$name" && ln -s "usr/$name" "$0/$name"; done
    for package in *.deb; do dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$0"; done
    ln -s gcc "$0/usr/bin/cc""#;

/// One of apt's programs. For a foreign machine it has lists of its own, so that this system is not changed.
fn apt(program: &str, machine: &Machine) -> Result<Command> {
    let mut apt = command(program);
    apt.args(["-qq", "-o", "APT::Sandbox::User=root"]);
    if machine.is_foreign() {
        let state = cache()?.join(format!("apt_{}", machine.architecture));
        let folders =
            [("Etc::SourceList", "sources"), ("State::Lists", "lists"), ("State::Status", "status"), ("Cache", "")];
        apt.args(folders.map(|(key, name)| format!("-oDir::{key}={}", state.join(name).display())));
        apt.args(["APT::Architecture", "APT::Architectures"].map(|key| format!("-o{key}={}", machine.architecture)));
        apt.args(["-oDir::Etc::SourceParts=/dev/null", "-oAcquire::Languages=none"]);
        apt.arg(format!("-oAPT::Default-Release={}", SUITES[0]));
    }
    Ok(apt)
}

/// Fetches the lists of a foreign machine's packages. For this machine, its own lists serve.
pub fn update(machine: &Machine) -> Result<()> {
    if !machine.is_foreign() {
        return Ok(());
    }
    let state = cache()?.join(format!("apt_{}", machine.architecture));
    std::fs::create_dir_all(state.join("lists/partial"))?;
    std::fs::write(state.join("status"), "")?;
    std::fs::write(state.join("sources"), SUITES.map(|suite| format!("{SOURCE} {suite} main\n")).concat())?;
    run(apt("apt-get", machine)?.arg("update"))
}

/// A small system of these packages and what they depend on.
pub fn system(machine: &Machine, packages: &str) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    packages.hash(&mut hasher);
    let folder = cache()?.join(format!("system_{}_{:016x}", machine.architecture, hasher.finish()));
    if !folder.exists() {
        let work = tempfile::tempdir_in(cache()?)?;
        let mut download = apt("apt-get", machine)?;
        download.arg(format!("-oDir::Cache::Archives={}", work.path().display()));
        // Otherwise apt would leave out what this machine has installed.
        download.args(["-oDir::State::Status=/dev/null", "-oDir::Cache::pkgcache=", "-oDebug::NoLocking=true"]);
        run(download
            .args(["install", "--download-only", "--no-install-recommends"])
            .args(packages.split_whitespace()))?;
        run(command("bash").args(["-ec", UNPACK, "files"]).current_dir(&work))?;
        std::fs::rename(work.path().join("files"), &folder)?;
    }
    // The guest cannot make the mount point.
    std::fs::create_dir_all(folder.join(root().strip_prefix("/")?))?;
    Ok(folder)
}

/// The folder that holds the files of the package `name`.
pub fn unpacked(machine: &Machine, name: &str) -> Result<PathBuf> {
    let folder = cache()?.join(format!("{name}_{}", machine.architecture));
    if !folder.exists() {
        let work = tempfile::tempdir_in(cache()?)?;
        let package = format!("{name}:{}", machine.architecture);
        run(apt("apt-get", machine)?.args(["download", &package]).current_dir(&work))?;
        let file = std::fs::read_dir(&work)?.next().with_context(|| format!("apt-get fetched no {package}"))??;
        run(command("dpkg-deb").arg("-x").arg(file.path()).arg(work.path().join("files")))?;
        std::fs::rename(work.path().join("files"), &folder)?;
    }
    Ok(folder)
}

/// A static busybox.
pub fn busybox(machine: &Machine) -> Result<PathBuf> {
    Ok(unpacked(machine, "busybox-static")?.join("bin/busybox"))
}

/// The release of the newest kernel of a series such as `6.1`.
pub fn newest_kernel(machine: &Machine, series: &str) -> Result<String> {
    let names = output(apt("apt-cache", machine)?.args(["pkgnames", &format!("linux-image-{series}.")]))?;
    let releases = names.lines().filter_map(|name| name.strip_prefix("linux-image-"));
    let of_flavour = |release: &&str| {
        let version = release.strip_suffix(machine.flavour).and_then(|version| version.strip_suffix('-'));
        version.is_some_and(|version| version.ends_with(|last: char| last.is_ascii_digit()))
    };
    let numbers = |release: &&str| -> Vec<u32> {
        release.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
    };
    let newest = releases.filter(of_flavour).max_by_key(numbers).map(str::to_owned);
    newest.with_context(|| {
        format!("apt knows no Linux {series} for {}; Debian has {}", machine.flavour, machine.kernels.join(" and "))
    })
}
