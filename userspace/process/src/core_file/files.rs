//! The files that a core's process had mapped. One is used only if it agrees with the core's copy of its first page.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use memsampler_facts::text::printable;
use rustix::fs::{Mode, OFlags};

use super::dump::Dump;
use super::error::CoreError;
use super::image::Image;
use super::segments::SMALLEST_PAGE;
use crate::files::{reopen_regular, resolve_in};
use crate::lock::lock;
use crate::maps::{FileId, Mapping};
use crate::view::FileSource;

const MAX_OPEN_FILES: usize = 64;
/// The most files that one warning names.
const MAX_NAMED: usize = 3;
const SHARED_MEMORY: [&str; 4] = ["/memfd:", "/dev/shm/", "/dev/zero (deleted)", "/SYSV"];

#[derive(Debug, Clone, PartialEq, Eq)]
enum State {
    /// It is at this path within the sysroot.
    Found(PathBuf),
    Missing,
    Different,
}

pub(super) struct CoreFile {
    /// Its path as the process saw it.
    pub name: String,
    pub image: Option<Image>,
    state: State,
}

impl CoreFile {
    pub fn is_found(&self) -> bool {
        matches!(self.state, State::Found(_))
    }

    /// A core does not say which mappings are shared, but these nearly always are. createdump gives an assembly that was
    /// loaded from bytes its bare name.
    pub fn is_shared_memory(&self) -> bool {
        let has_no_file = !self.name.starts_with('/') || SHARED_MEMORY.iter().any(|start| self.name.starts_with(start));
        has_no_file && self.image.is_none()
    }

    /// Whether names of code or types may come from it.
    fn has_code(&self) -> bool {
        self.image.is_some() || (self.name.ends_with(".dll") && !self.is_shared_memory())
    }
}

pub(super) struct CoreFiles {
    /// In the order of the notes' paths.
    pub list: Vec<CoreFile>,
    root: OwnedFd,
    open: Mutex<HashMap<FileId, Arc<File>>>,
}

/// A core has no inode numbers, so a file's place in the list stands in for one.
pub(super) fn file_id(place: usize) -> FileId {
    FileId { device: 0, inode: place as u64 + 1 }
}

impl CoreFiles {
    pub fn find(dump: &Dump, sysroot: Option<&Path>) -> Result<Self, CoreError> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = rustix::fs::open(sysroot.unwrap_or(Path::new("/")), flags, Mode::empty());
        let root = root.map_err(|error| CoreError::Sysroot(error.into()))?;
        let mut files = Self { list: Vec::new(), root, open: Mutex::default() };
        for (path, copy_at) in dump.notes.paths.iter().zip(first_pages(dump)) {
            let copy = copy_at.and_then(|address| dump.page_at(address));
            files.list.push(files.examine(path, copy.as_deref(), dump.page_size, sysroot.is_some()));
        }
        Ok(files)
    }

    /// `copy` is the core's copy of the file's first page.
    fn examine(&self, path: &Path, copy: Option<&[u8]>, page_size: u64, has_sysroot: bool) -> CoreFile {
        let name = path.to_string_lossy().into_owned();
        let image = copy.and_then(|copy| Image::parse(copy, page_size));
        // A file of the same name in another place, or one that has replaced a deleted file, needs proof.
        let present = name.strip_suffix(" (deleted)").map_or(path, Path::new).to_owned();
        let at_top = present.file_name().filter(|_| has_sysroot).map(PathBuf::from);
        let candidates = [present].into_iter().chain(at_top).filter(|other| other == path || copy.is_some());

        let mut file = CoreFile { name, image, state: State::Missing };
        if file.is_shared_memory() {
            return file;
        }
        for candidate in candidates {
            let Ok(page) = self.first_page(&candidate) else { continue };
            let found = Image::parse(&page, page_size);
            let is_same = match file.image.as_ref().and_then(|image| image.build_id.as_ref()) {
                Some(id) => found.as_ref().is_some_and(|found| found.build_id.as_ref() == Some(id)),
                None => copy.is_none_or(|copy| !page.is_empty() && copy.starts_with(&page)),
            };
            if is_same {
                return CoreFile { image: found, state: State::Found(candidate), ..file };
            }
            file.state = State::Different;
        }
        file
    }

    fn first_page(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut page = Vec::new();
        self.open_path(path)?.take(SMALLEST_PAGE).read_to_end(&mut page).map(|_| page)
    }

    fn open_path(&self, path: &Path) -> io::Result<File> {
        reopen_regular(resolve_in(self.root.try_clone()?, path)?)
    }

    /// Like [`FileSource::open_mapped`], but it keeps the file open for the next call.
    pub fn cached(&self, mapping: &Mapping) -> Option<Arc<File>> {
        let mut open = lock(&self.open);
        if let Some(known) = open.get(&mapping.file) {
            return Some(known.clone());
        }
        if open.len() >= MAX_OPEN_FILES {
            open.clear();
        }
        let file = Arc::new(self.open_mapped(mapping).ok()?);
        open.insert(mapping.file, file.clone());
        Some(file)
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let kinds = [(State::Different, "Not the build that the process ran"), (State::Missing, "Not found")];
        kinds.into_iter().filter_map(|(state, what)| {
            let mut files = self.list.iter().filter(|file| file.state == state && file.has_code());
            let mut names: Vec<String> =
                files.by_ref().take(MAX_NAMED).map(|file| printable(file.name.clone())).collect();
            names.extend(Some(files.count()).filter(|&more| more > 0).map(|more| format!("{more} more")));
            (!names.is_empty()).then(|| {
                format!(
                    "{what}, and so not used: {}. Types, holders or whole heaps may be missing. Put the process's own \
                     files under a folder, and add --sysroot FOLDER.",
                    names.join(", ")
                )
            })
        })
    }
}

impl FileSource for CoreFiles {
    fn open_mapped(&self, mapping: &Mapping) -> io::Result<File> {
        let file = mapping.file.inode.checked_sub(1).and_then(|place| self.list.get(place as usize));
        match file.map(|file| &file.state) {
            Some(State::Found(path)) => self.open_path(path),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }
}

/// For each file, an address at which the core has its first page. A writable copy may have changed, and serves only if
/// it is an ELF header.
fn first_pages(dump: &Dump) -> Vec<Option<u64>> {
    let mut addresses = vec![None; dump.notes.paths.len()];
    for entry in dump.notes.files.iter().filter(|entry| entry.offset == 0) {
        let start = entry.range.start;
        let is_elf = || dump.page_at(start).is_some_and(|page| page.starts_with(b"\x7fELF"));
        if dump.holder_of(start).is_some_and(|segment| !segment.access.writable || is_elf()) {
            addresses[entry.file].get_or_insert(start);
        }
    }
    addresses
}
