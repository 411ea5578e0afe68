//! A folder of recordings that stays under a cap.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use memsampler_process::{fd_path, give_to_invoker, open_or_create_folder};
use memsampler_recording::Recording;
use memsampler_views::units;
use rustix::fs::{Mode, OFlags};

use super::file_name;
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
                && self.is_own(name)
            {
                self.shelf.add(name, file.len(), file.modified()?);
            }
        }
        Ok(())
    }

    /// Whether the file is a recording with the very name that the agent gives to its contents. A name of the right
    /// shape is not enough, since a user's renamed copy can have one.
    fn is_own(&self, name: &str) -> bool {
        let Some((_, is_kill)) = file_name::parse(name) else { return false };
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let Ok(file) = rustix::fs::open(self.inside(name), flags, Mode::empty()) else { return false };
        Recording::read_outline(File::from(file)).is_ok_and(|outline| file_name::of(&outline, is_kill) == name)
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
        // Somebody may have been tidying up, so that there is room already, or have put another file in its place.
        if !self.is_own(name) {
            return self.take_stock();
        }
        match std::fs::remove_file(self.inside(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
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

    fn room_for(windows: u64) -> u64 {
        windows * shelf::on_disk(window(1).1.len() as u64)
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
        let mut folder = Folder::open(&path, room_for(3)).unwrap();
        (1..=3).for_each(|second| write(&mut folder, second));
        assert!(Folder::open(&path, room_for(3)).is_err_and(|error| error.to_string().contains("another agent")));
        drop(folder);

        let large = vec![0; room_for(4) as usize];
        ["mine.msrec", UNFINISHED].iter().for_each(|other| std::fs::write(path.join(other), &large).unwrap());
        let mut folder = Folder::open(&path, room_for(3)).unwrap();
        write(&mut folder, 4);
        assert!(folder.write(&name(5), &large, false).is_err());
        assert_eq!(listing(&path), [name(2), name(3), name(4), "mine.msrec".into()].into());

        std::fs::remove_dir_all(&path).unwrap();
        write(&mut folder, 6);
        assert_eq!((listing(&path), folder.bytes()), ([name(6)].into(), room_for(1)));
    }

    #[test]
    fn a_file_that_only_looks_like_ours_is_neither_counted_nor_removed() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path();
        let endings = ["-2.msrec", "7.msrec", "-ticket-4711.msrec", "-1.oom.msrec"];
        let mut others: BTreeSet<_> = endings.map(|ending| name(1).replace(".msrec", ending)).into();
        others.insert(name(9));
        others.iter().for_each(|other| std::fs::write(path.join(other), window(1).1).unwrap());
        let mut folder = Folder::open(path, room_for(1)).unwrap();
        assert_eq!(folder.bytes(), 0);

        write(&mut folder, 1);
        write(&mut folder, 2);
        std::fs::write(path.join(name(2)), "the user's notes").unwrap();
        write(&mut folder, 3);
        others.extend([name(2), name(3)]);
        assert_eq!(listing(path), others);
    }
}
