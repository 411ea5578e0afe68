//! One destination's requests on disk. Each is a file with a checksum and the body. Neither the destination's address
//! nor its headers are stored.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use memsampler_process::{chown_to_sudo_user, fd_path, open_or_create_folder};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

const SUFFIX: &str = ".request";
/// A file takes whole blocks, however small it is.
const BLOCK: u64 = 4096;
/// The most that is read of a file, which is far above any real request.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// How much is held in memory while the disk takes nothing.
const MAX_HELD_BYTES: u64 = 8 << 20;

struct Entry {
    size: u64,
    /// The body, if it could not be written.
    held: Option<Vec<u8>>,
}

pub(super) struct Spool {
    pub(super) folder: PathBuf,
    pub(super) cap: u64,
    /// The request that is being sent, which is not dropped to make room.
    pub(super) in_flight: Option<u64>,
    lock: File,
    /// The requests by number, and so from the oldest to the newest.
    entries: BTreeMap<u64, Entry>,
    next: u64,
    bytes: u64,
    held_bytes: u64,
}

fn file_name(number: u64) -> String {
    format!("{number:016}{SUFFIX}")
}

/// Lists the number and the length of each request. Whatever is not a regular file with such a name is somebody else's.
fn requests_in(folder: &Path) -> io::Result<impl Iterator<Item = (u64, u64)> + use<>> {
    Ok(fs::read_dir(folder)?.flatten().filter_map(|file| {
        let number: u64 = file.file_name().to_str()?.strip_suffix(SUFFIX)?.parse().ok()?;
        let metadata = file.metadata().ok()?;
        let is_own = number < u64::MAX / 2 && *file.file_name() == *file_name(number) && metadata.is_file();
        is_own.then_some((number, metadata.len()))
    }))
}

/// Lists the spools beneath `parent` that are not empty.
pub(super) fn backlogs(parent: &Path) -> impl Iterator<Item = PathBuf> {
    let folders = fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path());
    folders.filter(|folder| requests_in(folder).is_ok_and(|mut requests| requests.next().is_some()))
}

fn lock_folder(folder: &Path) -> io::Result<File> {
    let lock = open_or_create_folder(folder)?;
    // A file system without locks is no reason to refuse.
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        return Err(io::Error::other("another agent uses it"));
    }
    Ok(lock)
}

impl Spool {
    /// Opens a spool with the requests that an earlier run has left. It has no cap until it is given one.
    pub(super) fn open(folder: &Path) -> anyhow::Result<Self> {
        let context = || format!("cannot use the spool {}; choose another with --spool-dir", folder.display());
        let lock = lock_folder(folder).with_context(context)?;
        let entries = BTreeMap::new();
        let folder = folder.to_owned();
        let mut spool =
            Self { folder, cap: u64::MAX, in_flight: None, lock, entries, next: 0, bytes: 0, held_bytes: 0 };
        for (number, length) in requests_in(&fd_path(&spool.lock)).with_context(context)? {
            spool.insert(number, length, None);
        }
        Ok(spool)
    }

    /// The path goes through the folder's descriptor, since the folder's own path could lead elsewhere by now.
    fn path(&self, number: u64) -> PathBuf {
        fd_path(&self.lock).join(file_name(number))
    }

    fn insert(&mut self, number: u64, length: u64, held: Option<Vec<u8>>) {
        let size = length.max(1).next_multiple_of(BLOCK);
        self.bytes += size;
        self.held_bytes += if held.is_some() { size } else { 0 };
        self.next = self.next.max(number + 1);
        self.entries.insert(number, Entry { size, held });
    }

    fn write(&mut self, number: u64, body: &[u8]) -> io::Result<()> {
        let create = |path| File::options().write(true).create_new(true).mode(0o600).open(path);
        let mut file = match create(self.path(number)) {
            // The folder was deleted.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.lock = lock_folder(&self.folder)?;
                create(self.path(number))?
            }
            file => file?,
        };
        chown_to_sudo_user(&file);
        let written = file.write_all(&[&crc32fast::hash(body).to_le_bytes(), body].concat());
        written.inspect_err(|_| _ = fs::remove_file(self.path(number)))
    }

    /// Returns how many older requests were dropped for `body`, and the disk's error if `body` is held in memory
    /// instead.
    pub(super) fn add(&mut self, body: &[u8]) -> (u64, io::Result<()>) {
        let length = body.len() as u64 + 4;
        let mut dropped = self.evict_to_fit(length.next_multiple_of(BLOCK));
        // Somebody else's file may have the next name.
        while self.path(self.next).symlink_metadata().is_ok() {
            self.next += 1;
        }
        let written = self.write(self.next, body);
        self.insert(self.next, length, written.is_err().then(|| body.to_vec()));
        while self.held_bytes > MAX_HELD_BYTES && self.drop_oldest(|entry| entry.held.is_some()) {
            dropped += 1;
        }
        (dropped, written)
    }

    /// Drops the oldest requests until `size` more bytes fit under the cap, and returns how many it dropped.
    pub(super) fn evict_to_fit(&mut self, size: u64) -> u64 {
        let mut dropped = 0;
        while self.bytes + size > self.cap && self.drop_oldest(|_| true) {
            dropped += 1;
        }
        dropped
    }

    fn drop_oldest(&mut self, is_eligible: fn(&Entry) -> bool) -> bool {
        let oldest = self.entries.iter().find(|(number, entry)| Some(**number) != self.in_flight && is_eligible(entry));
        let Some((&number, _)) = oldest else { return false };
        self.remove(number);
        true
    }

    /// Returns the oldest request from number `from` on, or else the oldest of all. Its body is `None` if it is
    /// damaged.
    pub(super) fn peek(&self, from: u64) -> Option<(u64, io::Result<Option<Vec<u8>>>)> {
        let (&number, entry) = self.entries.range(from..).next().or_else(|| self.entries.first_key_value())?;
        Some((number, entry.held.clone().map_or_else(|| self.read(number), |body| Ok(Some(body)))))
    }

    fn read(&self, number: u64) -> io::Result<Option<Vec<u8>>> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = match rustix::fs::open(self.path(number), flags, Mode::empty()) {
            // The file is gone, or a link or a socket has taken its place.
            Err(Errno::NOENT | Errno::LOOP | Errno::NXIO) => return Ok(None),
            // Other errors, such as a lack of descriptors, may pass, so the request is kept.
            file => File::from(file?),
        };
        let mut bytes = Vec::new();
        if file.metadata()?.is_file() {
            let _ = file.take(MAX_FILE_BYTES).read_to_end(&mut bytes);
        }
        let whole = bytes
            .split_first_chunk()
            .filter(|(sum, body)| !body.is_empty() && **sum == crc32fast::hash(body).to_le_bytes());
        Ok(whole.map(|(_, body)| body.to_vec()))
    }

    pub(super) fn remove(&mut self, number: u64) {
        let Some(entry) = self.entries.remove(&number) else { return };
        self.bytes -= entry.size;
        match entry.held {
            Some(_) => self.held_bytes -= entry.size,
            None => _ = fs::remove_file(self.path(number)),
        }
    }

    /// Returns the number of requests, and the space that they take.
    pub(super) fn size(&self) -> (u64, u64) {
        (self.entries.len() as u64, self.bytes)
    }

    /// Tries once more to write the requests that are held in memory, unlocks the folder, and returns how many are
    /// lost.
    pub(super) fn close(&mut self) -> u64 {
        let held = self.entries.iter_mut().filter_map(|(&number, entry)| Some((number, entry.held.take()?)));
        let mut lost: Vec<_> = held.collect();
        lost.retain(|(number, body)| self.write(*number, body).is_err());
        self.bytes -= lost.iter().filter_map(|(number, _)| Some(self.entries.remove(number)?.size)).sum::<u64>();
        self.held_bytes = 0;
        let _ = self.lock.unlock();
        lost.len() as u64
    }
}

#[cfg(test)]
mod tests;
