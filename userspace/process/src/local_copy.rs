//! Copies in memory of files that a server provides.
//!
//! Every later use of such a file, even closing it, may wait for that server. A copy never does.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;

use rustix::fs::MemfdFlags;

use crate::fd::fd_path;
use crate::lock::lock;

/// The magic numbers of FUSE, NFS, CIFS, SMB 2, Ceph and Lustre.
const SERVED_FILE_SYSTEMS: [u32; 6] = [0x6573_5546, 0x6969, 0xff53_4d42, 0xfe53_4d42, 0x00c3_6400, 0x0bd0_0bd0];
/// The limits on all copies together.
const MAX_BYTES: u64 = 256 << 20;
const MAX_COPIES: usize = 2048;

static COPIES: Mutex<Copies> = Mutex::new(Copies(Vec::new()));

/// What tells one file, in one state, from every other.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Version {
    device: u64,
    inode: u64,
    bytes: u64,
    written: (i64, i64),
}

/// Oldest first. Each user of a copy holds a shared lock on it, which ends when the user closes it.
struct Copies(Vec<(Version, File)>);

impl Copies {
    fn open(&self, version: Version) -> Option<io::Result<File>> {
        self.0.iter().find(|(known, _)| *known == version).map(|(_, copy)| share(copy))
    }

    /// Drops copies that nobody uses until one more of this size fits.
    fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        while self.0.len() >= MAX_COPIES || self.0.iter().map(|(known, _)| known.bytes).sum::<u64>() + bytes > MAX_BYTES
        {
            let unused = self.0.iter().position(|(_, copy)| copy.try_lock().is_ok());
            self.0.remove(unused.ok_or(io::ErrorKind::FileTooLarge)?);
        }
        Ok(())
    }
}

fn share(copy: &File) -> io::Result<File> {
    let own = File::open(fd_path(copy))?;
    own.lock_shared()?;
    Ok(own)
}

/// Gives `file` itself if it is local. This call may block, and the use of its result never does.
pub(crate) fn local(file: File) -> io::Result<File> {
    let system = rustix::fs::fstatfs(&file)?.f_type as u32;
    if SERVED_FILE_SYSTEMS.contains(&system) { copy_of(&file, &COPIES) } else { Ok(file) }
}

fn copy_of(file: &File, copies: &Mutex<Copies>) -> io::Result<File> {
    let about = file.metadata()?;
    let written = (about.mtime(), about.mtime_nsec());
    let version = Version { device: about.dev(), inode: about.ino(), bytes: about.len(), written };
    if let Some(known) = lock(copies).open(version) {
        return known;
    }
    if version.bytes > MAX_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    lock(copies).make_room(version.bytes)?;
    let mut copy = File::from(rustix::fs::memfd_create("copy", MemfdFlags::CLOEXEC)?);
    io::copy(&mut io::BufReader::with_capacity(1 << 17, file.take(version.bytes)), &mut copy)?;
    let own = share(&copy)?;
    // Another thread may have taken the room meanwhile.
    let mut copies = lock(copies);
    copies.make_room(version.bytes)?;
    copies.0.push((version, copy));
    Ok(own)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_copy_is_shared_and_makes_way_only_once_it_is_closed() {
        let copies = Mutex::new(Copies(Vec::new()));
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(b"code", 0).unwrap();
        let [first, second] = [(); 2].map(|()| copy_of(&file, &copies).unwrap());
        assert_eq!(first.metadata().unwrap().ino(), second.metadata().unwrap().ino());
        assert_eq!(io::read_to_string(&second).unwrap(), "code");
        drop(first);
        assert!(lock(&copies).make_room(MAX_BYTES).is_err());
        drop(second);
        // Another test's child has the descriptor too, until it has executed its program.
        while lock(&copies).make_room(MAX_BYTES).is_err() {
            std::thread::yield_now();
        }
        assert!(lock(&copies).0.is_empty());
    }
}
