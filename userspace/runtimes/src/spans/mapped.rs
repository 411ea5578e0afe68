//! A target's ring in memsampler's own address space.
#![expect(unsafe_code, reason = "only a mapping shares atomic words with another process")]

use std::io;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use memsampler_facts::spans::RING_BYTES;
use memsampler_process::{Mapping, Process, fd_path};
use memsampler_spans::format::{FILE_NAME, MAGIC, Ring};
use rustix::fs::SealFlags;

const _: () = assert!(size_of::<Ring>() as u64 == RING_BYTES);
const TMPFS_MAGIC: u32 = 0x0102_1994;

pub(super) fn has_ring_name(mapping: &Mapping) -> bool {
    let name = mapping.name.strip_prefix("/memfd:").and_then(|name| name.strip_suffix(" (deleted)"));
    name.is_some_and(|name| name.as_bytes() == FILE_NAME.to_bytes()) && mapping.shared && mapping.writable
}

pub(super) enum Refusal {
    /// The span library is still setting the ring up.
    NotYet,
    /// The ring belongs to the parent. The process inherited it from a fork whose handlers did not run, or have not run
    /// yet.
    Parents,
    /// The ring cannot be used. The text gives the cause and its remedy.
    Because(String),
}

pub(super) struct MappedRing(NonNull<Ring>);

// SAFETY: it owns its mapping, which holds nothing but atomics.
unsafe impl Send for MappedRing {}

impl MappedRing {
    pub fn open(process: &Process, mapping: &Mapping) -> Result<Self, Refusal> {
        let refuse = |cause: &str| Refusal::Because(cause.to_owned());
        let file = match process.open_mapped(mapping) {
            Ok(file) => file,
            Err(_) if !process.maps().is_ok_and(|now| now.contains(mapping)) => return Err(Refusal::NotYet),
            Err(_) => return Err(refuse("it cannot be opened; give memsampler CAP_CHECKPOINT_RESTORE")),
        };
        // Only a memfd can have this seal, so memsampler never writes to a file of the host's. The seal also rules out
        // SIGBUS on access, provided that the file does not use huge pages, which can run out.
        let is_sealed = rustix::fs::fcntl_get_seals(&file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK))
            && rustix::fs::fstatfs(&file).is_ok_and(|system| system.f_type as u32 == TMPFS_MAGIC);
        if !is_sealed || !file.metadata().is_ok_and(|about| about.len() == RING_BYTES) {
            return Err(refuse("its file is unsealed or of the wrong size; use the library of this memsampler"));
        }
        let writable = std::fs::File::options().read(true).write(true).open(fd_path(&file));
        let ring = writable.and_then(|file| Self::map(libc::MAP_SHARED, file.as_raw_fd()));
        let ring = ring.map_err(|error| Refusal::Because(format!("it cannot be mapped: {error}")))?;
        match (ring.header.magic.load(Ordering::Acquire), process.status()) {
            (0, _) | (_, Err(_)) => Err(Refusal::NotYet),
            (MAGIC, Ok(status)) if ring.header.pid.load(Ordering::Relaxed) == u64::from(status.own_pid) => Ok(ring),
            (MAGIC, _) => Err(Refusal::Parents),
            _ => Err(refuse("it is damaged or of another version; use the library of this memsampler")),
        }
    }

    /// An empty ring that no process shares.
    #[cfg(any(test, fuzzing))]
    pub fn private() -> io::Result<Self> {
        Self::map(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)
    }

    fn map(flags: i32, file: i32) -> io::Result<Self> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice replaces nothing.
        let memory = unsafe { libc::mmap(std::ptr::null_mut(), size_of::<Ring>(), protection, flags, file, 0) };
        NonNull::new(memory.cast())
            .filter(|_| memory != libc::MAP_FAILED)
            .map(Self)
            .ok_or_else(io::Error::last_os_error)
    }
}

impl std::ops::Deref for MappedRing {
    type Target = Ring;

    fn deref(&self) -> &Ring {
        // SAFETY: the mapping is of a ring's size, cannot shrink, and lasts as long as `self`. A ring is all atomics,
        // so whatever the target writes is a valid one.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for MappedRing {
    fn drop(&mut self) {
        // SAFETY: it is this value's own mapping, and no reference to it is left.
        unsafe { libc::munmap(self.0.as_ptr().cast(), size_of::<Ring>()) };
    }
}
