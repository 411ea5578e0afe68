//! A folder of recordings that stays under a cap.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use memsampler_facts::units;
use memsampler_process::{chown_to_sudo_user, fd_path, open_or_create_folder};
use memsampler_recording::Recording;
use rustix::fs::{Mode, OFlags};

use super::file_name;
use super::index::{self, FileIndex};

/// A recording has this name until it is whole.
const UNFINISHED: &str = ".memsampler-unfinished";

pub(super) struct Folder {
    pub(super) path: PathBuf,
    pub(super) cap: u64,
    /// The open folder. It is locked, since two agents would each count the other's files wrongly.
    lock: File,
    index: FileIndex,
    /// Whether removing old files did not help with a full disk. No more are removed then, or a program that keeps
    /// filling the disk would cost us all of them.
    eviction_is_futile: bool,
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
        let mut folder =
            Self { path: path.to_owned(), cap, lock, index: FileIndex::default(), eviction_is_futile: false };
        // A disk that is full now may not be later.
        if let Err(error) = folder.create()
            && !is_disk_full(&error)
        {
            return Err(error);
        }
        folder.remove_unfinished();
        folder.rescan()?;
        Ok(folder)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.index.bytes
    }

    fn rescan(&mut self) -> io::Result<()> {
        self.index = FileIndex::default();
        for entry in std::fs::read_dir(fd_path(&self.lock))?.flatten() {
            if let (Some(name), Some(file)) =
                (entry.file_name().to_str(), entry.metadata().ok().filter(|file| file.is_file()))
                && self.is_own(name)
            {
                self.index.add(name, file.len(), file.modified()?);
            }
        }
        Ok(())
    }

    /// Whether the file is a recording with the very name that the agent gives to its contents. A name of the right
    /// shape is not enough, since a user's renamed copy can have one.
    fn is_own(&self, name: &str) -> bool {
        let Some((_, is_kill)) = file_name::parse(name) else { return false };
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let Ok(file) = rustix::fs::open(self.path_of(name), flags, Mode::empty()) else { return false };
        Recording::read_outline(File::from(file)).is_ok_and(|outline| file_name::of(&outline, is_kill) == name)
    }

    /// The path goes through the folder's descriptor, since the folder's own path could lead elsewhere by now.
    fn path_of(&self, name: &str) -> PathBuf {
        fd_path(&self.lock).join(name)
    }

    fn remove_unfinished(&self) {
        let _ = std::fs::remove_file(self.path_of(UNFINISHED));
    }

    fn create(&self) -> io::Result<File> {
        self.remove_unfinished();
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(self.path_of(UNFINISHED));
        file.inspect(|file| chown_to_sudo_user(file))
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        // Somebody may have removed the file or put another in its place, so the index cannot be trusted any more.
        if !self.is_own(name) {
            return self.rescan();
        }
        match std::fs::remove_file(self.path_of(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) fn evict_to_fit(&mut self, bytes: u64) -> io::Result<()> {
        while !self.index.fits(bytes, self.cap) {
            let Some(name) = self.index.evict(self.cap, SystemTime::now()) else { break };
            self.remove(&name)?;
        }
        Ok(())
    }

    fn write_atomically(&mut self, name: &str, contents: &[u8], is_kill: bool) -> io::Result<()> {
        let mut file = self.create()?;
        // A recording of an OOM kill is synced, since the host itself may go down next.
        let written = file.write_all(contents).and_then(|()| if is_kill { file.sync_data() } else { Ok(()) });
        let named = written.and_then(|()| std::fs::rename(self.path_of(UNFINISHED), self.path_of(name)));
        named.inspect_err(|_| self.remove_unfinished())?;
        self.index.add(name, contents.len() as u64, SystemTime::now());
        self.eviction_is_futile = false;
        Ok(())
    }

    /// Writes a recording, which appears whole or not at all.
    pub(super) fn write(&mut self, name: &str, contents: &[u8], is_kill: bool) -> io::Result<()> {
        if self.path.metadata().ok().map(|now| now.ino()) != Some(self.lock.metadata()?.ino()) {
            *self = Self::open(&self.path, self.cap)?;
        }
        let bytes = index::on_disk(contents.len() as u64);
        if bytes + if is_kill { 0 } else { self.index.protected(self.cap) } > self.cap {
            let why = format!("it takes {}; raise --output-size", units::size(bytes));
            return Err(io::Error::new(ErrorKind::FileTooLarge, why));
        }
        self.evict_to_fit(bytes)?;
        let outcome = self.write_atomically(name, contents, is_kill);
        if !outcome.as_ref().is_err_and(is_disk_full) || (self.eviction_is_futile && !is_kill) {
            return outcome;
        }
        // The disk is smaller than the cap, and new recordings are worth more than old ones.
        let goal = self.index.bytes.saturating_sub(bytes);
        while self.index.bytes > goal {
            let Some(old) = self.index.evict_ordinary(SystemTime::now()) else { break };
            self.remove(&old)?;
        }
        self.eviction_is_futile = true;
        self.write_atomically(name, contents, is_kill)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// The name and the contents of a window that begins at this second.
    fn window(second: u64) -> (String, Vec<u8>) {
        let released = include_bytes!("../../../../tests/recordings/version-1.msrec");
        let mut recording = Recording::read(&released[..]).unwrap();
        recording.header.wall_clock = second * 1_000_000_000;
        let mut contents = Vec::new();
        recording.write_whole(&mut contents).unwrap();
        (file_name::of(&recording, false), contents)
    }

    fn name(second: u64) -> String {
        window(second).0
    }

    fn size_of_windows(windows: u64) -> u64 {
        windows * index::on_disk(window(1).1.len() as u64)
    }

    fn write(folder: &mut Folder, second: u64) {
        folder.write(&name(second), &window(second).1, false).unwrap();
    }

    fn listing(path: &Path) -> BTreeSet<String> {
        std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    #[test]
    fn counts_earlier_runs_spares_other_files_and_outlives_its_folder() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("a/b");
        let mut folder = Folder::open(&path, size_of_windows(3)).unwrap();
        (1..=3).for_each(|second| write(&mut folder, second));
        assert!(
            Folder::open(&path, size_of_windows(3)).is_err_and(|error| error.to_string().contains("another agent"))
        );
        drop(folder);

        let large = vec![0; size_of_windows(4) as usize];
        ["mine.msrec", UNFINISHED].iter().for_each(|other| std::fs::write(path.join(other), &large).unwrap());
        let mut folder = Folder::open(&path, size_of_windows(3)).unwrap();
        write(&mut folder, 4);
        assert!(folder.write(&name(5), &large, false).is_err());
        assert_eq!(listing(&path), [name(2), name(3), name(4), "mine.msrec".into()].into());

        std::fs::remove_dir_all(&path).unwrap();
        write(&mut folder, 6);
        assert_eq!((listing(&path), folder.bytes()), ([name(6)].into(), size_of_windows(1)));
    }

    #[test]
    fn a_file_that_only_looks_like_ours_is_neither_counted_nor_removed() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path();
        let endings = ["-2.msrec", "7.msrec", "-ticket-4711.msrec", "-1.oom.msrec"];
        let mut others: BTreeSet<_> = endings.map(|ending| name(1).replace(".msrec", ending)).into();
        others.insert(name(9));
        others.iter().for_each(|other| std::fs::write(path.join(other), window(1).1).unwrap());
        let mut folder = Folder::open(path, size_of_windows(1)).unwrap();
        assert_eq!(folder.bytes(), 0);

        write(&mut folder, 1);
        write(&mut folder, 2);
        std::fs::write(path.join(name(2)), "the user's notes").unwrap();
        write(&mut folder, 3);
        others.extend([name(2), name(3)]);
        assert_eq!(listing(path), others);
    }
}
