//! Downloaded files, by build id. A file gets its name only once it is whole and checked.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::build_id::hex;
use crate::fetch::elf::{Contents, DebugFile};
use crate::fetch::server::{Download, Failure};

const MAX_FILE_BYTES: u64 = 2 << 30;
const MAX_TOTAL_BYTES: u64 = 4 << 30;
const PARTIAL: &str = "partial";
const WHOLE: &str = "debug";
/// A partial file of this age was left by a killed process, since no download lasts so long.
const ABANDONED: Duration = Duration::from_secs(3600);

/// The folder that keeps downloads.
pub struct Cache {
    pub(crate) folder: PathBuf,
    pub(crate) max_file_bytes: u64,
    pub(crate) max_total_bytes: u64,
}

impl Cache {
    /// Returns the user's cache, if the environment says where that is. The folder is created with the first download.
    pub fn of_user() -> Option<Self> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let base = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?;
        Some(Self::at(&base.join("memsampler/symbols")))
    }

    pub(crate) fn at(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), max_file_bytes: MAX_FILE_BYTES, max_total_bytes: MAX_TOTAL_BYTES }
    }

    fn path(&self, build_id: &[u8]) -> PathBuf {
        self.folder.join(hex(build_id)).with_extension(WHOLE)
    }

    pub(crate) fn get(&self, build_id: &[u8]) -> Option<DebugFile> {
        let file = check(&self.path(build_id), build_id).ok()?;
        // The modification time records the last use, for eviction. A read-only cache works without it.
        let _ = File::open(&file.path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(file)
    }

    pub(crate) fn store(&self, build_id: &[u8], mut download: Download) -> Result<DebugFile, Failure> {
        let unwritable = |error: io::Error| {
            Failure::Cache(format!(
                "cannot write to {}: {error}; set XDG_CACHE_HOME to another place",
                self.folder.display()
            ))
        };
        if download.size.is_some_and(|size| size > self.max_file_bytes) {
            return Err(Failure::TooLarge(self.max_file_bytes));
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder).map_err(unwritable)?;
        let mut partial = tempfile::Builder::new()
            .prefix("download-")
            .suffix(&format!(".{PARTIAL}"))
            .tempfile_in(&self.folder)
            .map_err(unwritable)?;
        let mut buffer = vec![0; 1 << 16];
        let mut size = 0;
        while let read @ 1.. = download.body.read(&mut buffer).map_err(interruption)? {
            size += read as u64;
            if size > self.max_file_bytes {
                return Err(Failure::TooLarge(self.max_file_bytes));
            }
            partial.write_all(&buffer[..read]).map_err(unwritable)?;
        }
        let file = DebugFile { path: self.path(build_id), ..check(partial.path(), build_id)? };
        partial.as_file().sync_all().map_err(unwritable)?;
        self.evict(size);
        partial.persist(&file.path).map_err(|error| unwritable(error.error))?;
        Ok(file)
    }

    /// Removes the files that were used longest ago.
    fn evict(&self, mut total: u64) {
        let entries = self.folder.read_dir().into_iter().flatten().flatten();
        let describe = |entry: std::fs::DirEntry| {
            let file = entry.metadata().ok()?;
            Some((file.modified().ok()?.elapsed().unwrap_or_default(), file.len(), entry.path()))
        };
        let mut files: Vec<_> = entries.filter_map(describe).collect();
        files.sort();
        for (age, size, path) in files {
            let is = |extension: &str| path.extension() == Some(extension.as_ref());
            total += if is(WHOLE) { size } else { 0 };
            if (is(WHOLE) && total > self.max_total_bytes) || (is(PARTIAL) && age > ABANDONED) {
                let _ = std::fs::remove_file(&path);
            }
        }
    }
}

fn interruption(error: io::Error) -> Failure {
    if matches!(ureq::Error::from(error), ureq::Error::Timeout(_)) { Failure::Slow } else { Failure::Cut }
}

fn check(path: &Path, build_id: &[u8]) -> Result<DebugFile, Failure> {
    match DebugFile::open(path) {
        None => Err(Failure::Wrong("something that is not a whole ELF file with a build id")),
        Some(file) if file.build_id != build_id => Err(Failure::Wrong("a file from another build")),
        Some(file) if file.contents == Contents::Stripped => Err(Failure::Wrong("a file that is stripped too")),
        Some(file) => Ok(file),
    }
}
