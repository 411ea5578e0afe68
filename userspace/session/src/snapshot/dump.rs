//! Where a dump goes. The runtime writes it, so the path is in the target's own file system, with the target's rights.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use memsampler_facts::ledger::Ledger;
use memsampler_facts::units::size;
use memsampler_process::{Headroom, Process};
use memsampler_runtimes::heap::temporary_folder;
use rustix::fs::{AtFlags, FileType, Stat};

const MEMORY_FILE_SYSTEMS: [u64; 2] = [0x0102_1994, 0x8584_58f6];

pub(super) struct Destination {
    /// The dump's path, as the target sees it.
    pub path: String,
    folder: OwnedFd,
}

fn open_folder(process: &Process, path: &Path) -> Option<OwnedFd> {
    let is_folder = |stat: Stat| FileType::from_raw_mode(stat.st_mode) == FileType::Directory;
    process.resolve(path).ok().filter(|folder| rustix::fs::fstat(folder).is_ok_and(is_folder))
}

impl Destination {
    /// `wanted` is a folder, or a file that is not there yet. The default is the target's folder for temporary files.
    pub fn find(process: &Process, wanted: Option<&Path>) -> Result<Self> {
        let mut path = match wanted {
            Some(path) => std::path::absolute(path).context("--dump-to is empty; give it a folder or a file")?,
            None => PathBuf::from(temporary_folder(process)),
        };
        if open_folder(process, &path).is_some() || path.to_string_lossy().ends_with('/') {
            let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            path.push(format!("memsampler-{}-{seconds}.dmp", process.pid()));
        }
        let parent = path.parent().unwrap_or(&path);
        let name = path.file_name().unwrap_or_default();
        let folder = open_folder(process, parent).with_context(|| {
            format!(
                "the process writes its dump itself, and has no folder {}; give --dump-to a path as it sees it",
                parent.display()
            )
        })?;
        ensure!(
            rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).is_err(),
            "a dump would overwrite {}; move it, or give --dump-to a folder",
            path.display()
        );
        let path = path.to_str().context("the runtime takes only UTF-8 paths; give --dump-to another")?.to_owned();
        Ok(Self { path, folder })
    }

    /// Fails if the dump would fill its file system, or the target's memory.
    pub fn check(&self, process: &Process, ledger: &Ledger) -> Result<()> {
        const REMEDY: &str = "give --dump-to a folder on a disk with room, or add --force";
        let needed = estimate(process).max(ledger.rss) / 8 * 9;
        let system = rustix::fs::fstatfs(&self.folder).with_context(|| format!("cannot examine {}", self.path))?;
        let free = system.f_bavail.saturating_mul(system.f_bsize as u64);
        // Some file systems give no figures.
        ensure!(
            needed <= free || system.f_blocks == 0,
            "it takes about {}, and only {} is free for {}; {REMEDY}",
            size(needed),
            size(free),
            self.path
        );
        let headroom = Headroom::of(process);
        ensure!(
            needed <= headroom.spare() || !MEMORY_FILE_SYSTEMS.contains(&(system.f_type as u64)),
            "it takes about {}, {} is in memory, and {headroom}; {REMEDY}",
            size(needed),
            self.path
        );
        Ok(())
    }

    /// The path by which the user finds the file, and its size, once it is there.
    pub fn written(&self, process: &Process) -> Option<(String, u64)> {
        let file = rustix::fs::fstat(process.resolve(Path::new(&self.path)).ok()?).ok()?;
        let is_ours =
            rustix::fs::stat(&self.path).is_ok_and(|own| (own.st_dev, own.st_ino) == (file.st_dev, file.st_ino));
        let root = if is_ours { String::new() } else { format!("/proc/{}/root", process.pid()) };
        Some((root + &self.path, file.st_size as u64))
    }
}

/// Estimates a dump's size. A dump holds all writable memory, touched or not, plus some code and metadata.
fn estimate(process: &Process) -> u64 {
    process.maps().unwrap_or_default().iter().filter(|mapping| mapping.writable).map(|mapping| mapping.size()).sum()
}
