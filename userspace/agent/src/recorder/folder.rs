//! A folder of recordings that stays under a cap.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use memsampler_process::{fd_path, give_to_invoker, open_or_create_folder};
use memsampler_views::units;

use super::shelf::{self, Shelf};

/// A recording has this name until it is whole.
const UNFINISHED: &str = ".memsampler-unfinished";

pub(super) struct Folder {
    pub(super) path: PathBuf,
    pub(super) cap: u64,
    /// Locked, since two agents would each count the other's files wrongly.
    lock: File,
    shelf: Shelf,
    /// Whether giving up a file did not help with a full disk. Another program would otherwise get them all.
    is_hopeless: bool,
}

pub(super) fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

impl Folder {
    pub(super) fn open(path: &Path, cap: u64) -> io::Result<Self> {
        let lock = open_or_create_folder(path)?;
        // Some file systems have no locks.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(io::Error::other("another agent is writing there"));
        }
        let mut folder = Self { path: path.to_owned(), cap, lock, shelf: Shelf::default(), is_hopeless: false };
        // A disk that is full now may not be later.
        folder.create().map(drop).or_else(|error| if is_disk_full(&error) { Ok(()) } else { Err(error) })?;
        folder.discard();
        folder.take_stock()?;
        Ok(folder)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.shelf.bytes
    }

    fn take_stock(&mut self) -> io::Result<()> {
        self.shelf = Shelf::default();
        for entry in std::fs::read_dir(fd_path(&self.lock))?.flatten() {
            if let (Some(name), Some(file)) =
                (entry.file_name().to_str(), entry.metadata().ok().filter(|file| file.is_file()))
            {
                self.shelf.add(name, file.len(), file.modified()?);
            }
        }
        Ok(())
    }

    /// By the open folder, since its path could lead elsewhere by now.
    fn inside(&self, name: &str) -> PathBuf {
        fd_path(&self.lock).join(name)
    }

    fn discard(&self) {
        let _ = std::fs::remove_file(self.inside(UNFINISHED));
    }

    fn create(&self) -> io::Result<File> {
        self.discard();
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(self.inside(UNFINISHED));
        file.inspect(|file| give_to_invoker(file))
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        match std::fs::remove_file(self.inside(name)) {
            // Somebody has been tidying up, so there may be room already.
            Err(error) if error.kind() == ErrorKind::NotFound => self.take_stock(),
            outcome => outcome,
        }
    }

    pub(super) fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        while !self.shelf.has_room(bytes, self.cap) {
            let Some(name) = self.shelf.evict(self.cap, SystemTime::now()) else { break };
            self.remove(&name)?;
        }
        Ok(())
    }

    fn put(&mut self, name: &str, contents: &[u8], is_kill: bool) -> io::Result<()> {
        let mut file = self.create()?;
        // The host may not be long for this world either.
        let written = file.write_all(contents).and_then(|()| if is_kill { file.sync_data() } else { Ok(()) });
        let named = written.and_then(|()| std::fs::rename(self.inside(UNFINISHED), self.inside(name)));
        named.inspect_err(|_| self.discard())?;
        self.shelf.add(name, contents.len() as u64, SystemTime::now());
        self.is_hopeless = false;
        Ok(())
    }

    /// The file appears whole or not at all.
    pub(super) fn write(&mut self, name: &str, contents: &[u8], is_kill: bool) -> io::Result<()> {
        if self.path.metadata().ok().map(|now| now.ino()) != Some(self.lock.metadata()?.ino()) {
            *self = Self::open(&self.path, self.cap)?;
        }
        let bytes = shelf::on_disk(contents.len() as u64);
        if bytes + if is_kill { 0 } else { self.shelf.protected(self.cap) } > self.cap {
            let why = format!("it takes {}; raise --output-size", units::size(bytes));
            return Err(io::Error::new(ErrorKind::FileTooLarge, why));
        }
        self.make_room(bytes)?;
        let outcome = self.put(name, contents, is_kill);
        if !outcome.as_ref().is_err_and(is_disk_full) || (self.is_hopeless && !is_kill) {
            return outcome;
        }
        // The disk is smaller than the cap, and new recordings are worth more than old ones.
        let goal = self.shelf.bytes.saturating_sub(bytes);
        while self.shelf.bytes > goal {
            let Some(old) = self.shelf.evict_ordinary(SystemTime::now()) else { break };
            self.remove(&old)?;
        }
        self.is_hopeless = true;
        self.put(name, contents, is_kill)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_earlier_runs_spares_other_files_and_outlives_its_folder() {
        let root = tempfile::tempdir().unwrap();
        let (path, cap) = (root.path().join("a/b"), 3 * 4096);
        let name = |second: u64| shelf::file_name(second * 1_000_000_000, "a", 1, false);
        let listing = || {
            let names =
                std::fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
            names.collect::<std::collections::BTreeSet<_>>()
        };
        let mut folder = Folder::open(&path, cap).unwrap();
        (1..=3).for_each(|second| folder.write(&name(second), b"x", false).unwrap());
        assert!(Folder::open(&path, cap).is_err_and(|error| error.to_string().contains("another agent")));
        drop(folder);

        ["mine.msrec", UNFINISHED].iter().for_each(|other| std::fs::write(path.join(other), [0; 50_000]).unwrap());
        let mut folder = Folder::open(&path, cap).unwrap();
        folder.write(&name(4), b"x", false).unwrap();
        assert!(folder.write(&name(5), &[0; 50_000], false).is_err());
        assert_eq!(listing(), [name(2), name(3), name(4), "mine.msrec".into()].into());

        std::fs::remove_dir_all(&path).unwrap();
        folder.write(&name(6), b"x", false).unwrap();
        assert_eq!((listing(), folder.bytes()), ([name(6)].into(), 4096));
    }
}
