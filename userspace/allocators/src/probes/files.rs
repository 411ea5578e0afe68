//! The files of a process that hold allocators.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use memsampler_process::{FileSource, Mapping, Process, TargetView, lock};

use super::binary::{Binary, FileCache};
use super::contents::{Contents, Returns};
use super::custom::CustomFunction;
use super::custom_search::CustomSearch;
use crate::registry::ALLOCATORS;

/// The most files of one process that are searched.
const MAX_SEARCHED: usize = 4096;
/// The most libraries that are probed. Each one takes a descriptor, and its probes take more.
const MAX_LIBRARIES: usize = 16;

/// Tells a file from others, and from itself before a change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    device: u64,
    inode: u64,
    size: u64,
    /// The seconds and nanoseconds of its last change.
    changed: (i64, i64),
}

impl Version {
    fn of(file: &File) -> Option<Self> {
        let file = file.metadata().ok()?;
        let changed = (file.ctime(), file.ctime_nsec());
        Some(Self { device: file.dev(), inode: file.ino(), size: file.len(), changed })
    }

    fn is_same_file(self, other: Self) -> bool {
        self.device == other.device && self.inode == other.inode
    }
}

/// A library that holds an allocator, or the program itself.
pub struct AllocatorFile {
    /// Its name, without the folder.
    pub name: String,
    /// The very file that was searched.
    pub file: File,
    /// Whether it is the program itself.
    pub is_program: bool,
    /// What it holds.
    pub contents: Arc<Contents>,
    version: Version,
}

impl AllocatorFile {
    /// Whether both are one file, whatever has happened to it.
    pub fn is_same_file(&self, other: &Self) -> bool {
        self.version.is_same_file(other.version)
    }

    /// Whether this file's probes also serve `other`. An upgrade or a `chmod` changes a file's times, but not its code.
    pub fn has_same_probes(&self, other: &Self) -> bool {
        self.is_same_file(other) && (self.version == other.version || self.probe_places().eq(other.probe_places()))
    }

    fn probe_places(&self) -> impl Iterator<Item = (u64, u64)> {
        self.contents.probes.iter().map(|probe| (probe.offset, probe.size))
    }

    /// Whether it is still mapped. A search can miss a file whose mapping is being changed.
    pub fn is_among(&self, mappings: &[Mapping]) -> bool {
        mappings.iter().any(|mapping| mapping.file.inode == self.version.inode && mapping.file_name() == self.name)
    }

    /// Whether it has an allocator beside its own code, which calls that allocator directly and through no import.
    pub fn has_linked_in(&self) -> bool {
        let is_allocator_alone = self.name.contains("malloc") || self.contents.defines_malloc;
        !self.contents.allocators.is_empty() && (self.is_program || !is_allocator_alone)
    }

    /// Its name with control characters escaped, since the target chose it.
    pub fn display_name(&self) -> String {
        self.name.escape_debug().to_string()
    }
}

/// Whether a newly loaded file may change which allocators the process uses. Any library may have one linked in.
pub fn may_hold_allocator(mapping: &Mapping) -> bool {
    !mapping.is_anonymous() && !mapping.shared && !mapping.file_name().ends_with(".dll")
}

/// One mapping of each file that holds code and may hold an allocator to probe.
pub(crate) fn code_files(mappings: &[Mapping]) -> impl Iterator<Item = &Mapping> {
    let mut seen = BTreeSet::new();
    let is_library = |mapping: &Mapping| {
        may_hold_allocator(mapping)
            && !ALLOCATORS.iter().any(|allocator| allocator.is_bootstrap_file(mapping.file_name()))
            && !mapping.file_name().contains("memsampler-shim")
    };
    mappings
        .iter()
        .filter(move |found| found.executable && is_library(found) && seen.insert(found.file))
        .take(MAX_SEARCHED)
}

/// The contents of a file without custom functions. They are cached, since most files are the same in every process.
fn cached_contents(file: &File, version: Version, is_program: bool, returns: Returns) -> Arc<Contents> {
    static KNOWN: Mutex<BTreeMap<(Version, bool, Returns), Arc<Contents>>> = Mutex::new(BTreeMap::new());
    if let Some(contents) = lock(&KNOWN).get(&(version, is_program, returns)) {
        return contents.clone();
    }
    let cache = FileCache::new(file);
    let contents = Binary::native(&cache).and_then(|binary| Contents::of(&binary, is_program, &[], returns).ok());
    let contents = Arc::new(contents.unwrap_or_default());
    let mut known = lock(&KNOWN);
    if known.len() >= 4 * MAX_SEARCHED {
        known.clear();
    }
    known.insert((version, is_program, returns), contents.clone());
    contents
}

/// Finds the program, and every library with an allocator or one of the `custom` functions.
///
/// It fails only because of a custom function. One whose library is not loaded yet is no error, but is among the gaps.
pub fn find_files(
    process: &Process,
    mappings: &[Mapping],
    custom: &'static [CustomFunction],
    returns: Returns,
) -> Result<Vec<AllocatorFile>, String> {
    let mut search = FileSearch::new(process.open_proc("exe").ok(), custom, returns);
    search.add_mapped(process, mappings)?;
    for allocator in ALLOCATORS {
        if let Some(file) = allocator.expected_file(process, mappings) {
            search.add(allocator.name(), file)?;
        }
    }
    search.finish()
}

/// Like [`find_files`] without custom functions, for a target that need not be running.
pub(crate) fn files_of(target: &TargetView<'_>) -> Vec<AllocatorFile> {
    if let Some(process) = target.running {
        return find_files(process, target.mappings, &[], Returns::default()).unwrap_or_default();
    }
    let program = target.mappings.iter().find(|mapping| target.is_program(mapping));
    let program = program.and_then(|mapping| target.files.open_mapped(mapping).ok());
    let mut search = FileSearch::new(program, &[], Returns::default());
    search.add_mapped(target.files, target.mappings).and_then(|()| search.finish()).unwrap_or_default()
}

struct FileSearch {
    program: Option<Version>,
    returns: Returns,
    custom: CustomSearch,
    files: Vec<AllocatorFile>,
    /// The C library and those of the custom functions are counted apart, so that others cannot crowd them out.
    essential_libraries: usize,
    other_libraries: usize,
    has_left_some_out: bool,
}

impl FileSearch {
    fn new(program: Option<File>, custom: &'static [CustomFunction], returns: Returns) -> Self {
        Self {
            program: program.as_ref().and_then(Version::of),
            returns,
            custom: CustomSearch::new(custom),
            files: Vec::new(),
            essential_libraries: 0,
            other_libraries: 0,
            has_left_some_out: false,
        }
    }

    fn add_mapped(&mut self, files: &dyn FileSource, mappings: &[Mapping]) -> Result<(), String> {
        for mapping in code_files(mappings) {
            if let Ok(file) = files.open_mapped(mapping) {
                self.add(mapping.file_name(), file)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str, file: File) -> Result<(), String> {
        let is_new = |version: &Version| self.files.iter().all(|known| !known.version.is_same_file(*version));
        let Some(version) = Version::of(&file).filter(is_new) else { return Ok(()) };
        let is_program = self.program.is_some_and(|program| program.is_same_file(version));
        let mut contents = cached_contents(&file, version, is_program, self.returns);
        let mut is_essential = contents.has_c_library();
        if let Some(with_custom) = self.contents_with_custom(name, &file, is_program)? {
            contents = Arc::new(with_custom);
            is_essential = true;
        }
        if is_program || (!contents.probes.is_empty() && self.admit_library(is_essential)) {
            self.files.push(AllocatorFile { name: name.to_owned(), file, is_program, contents, version });
        }
        Ok(())
    }

    /// Returns `None` if the file has none of the custom functions.
    fn contents_with_custom(&mut self, name: &str, file: &File, is_program: bool) -> Result<Option<Contents>, String> {
        if !self.custom.must_search(name) {
            return Ok(None);
        }
        let cache = FileCache::new(file);
        let Some(binary) = Binary::native(&cache) else { return Ok(None) };
        let found = self.custom.search_file(name, &binary)?;
        if found.is_empty() {
            return Ok(None);
        }
        Contents::of(&binary, is_program, &found, self.returns).map(Some)
    }

    /// Counts one more library, and says whether it is within the limit.
    fn admit_library(&mut self, is_essential: bool) -> bool {
        let count = if is_essential { &mut self.essential_libraries } else { &mut self.other_libraries };
        *count += 1;
        self.has_left_some_out |= *count > MAX_LIBRARIES;
        *count <= MAX_LIBRARIES
    }

    /// What concerns no single library is added to the program's gaps.
    fn finish(mut self) -> Result<Vec<AllocatorFile>, String> {
        let program = self.files.iter_mut().find(|file| file.is_program);
        let stripped_program = program.as_ref().filter(|file| file.contents.is_stripped).map(|file| &*file.name);
        let mut gaps = self.custom.finish(stripped_program)?;
        if self.has_left_some_out {
            gaps.insert(format!(
                "has more than {MAX_LIBRARIES} libraries with an allocator, so calls to some are not seen"
            ));
        }
        if let Some(program) = program.filter(|_| !gaps.is_empty()) {
            Arc::make_mut(&mut program.contents).gaps.extend(gaps);
        }
        Ok(self.files)
    }
}

/// Whether a program that has not run yet may be about to load an allocator other than its C library's.
pub fn may_load_another(process: &Process) -> bool {
    let is_preload = |(key, value): &(String, String)| key == "LD_PRELOAD" && !value.is_empty();
    let names_one = |program: File| {
        let cache = FileCache::new(&program);
        Binary::native(&cache).is_some_and(|binary| binary.needed().any(|name| name.contains("alloc")))
    };
    process.environment().is_ok_and(|variables| variables.iter().any(is_preload))
        || process.resolve(Path::new("/etc/ld.so.preload")).is_ok()
        || process.open_proc("exe").is_ok_and(names_one)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_stays_the_same_until_its_functions_move() {
        let process = Process::open(std::process::id()).unwrap();
        let library = || {
            let found = find_files(&process, &process.maps().unwrap(), &[], Returns::default()).unwrap();
            found.into_iter().find(|file| file.contents.defines_malloc).unwrap()
        };
        let before = library();
        let mut after = library();
        after.version.changed.0 += 1;
        assert!(before.has_same_probes(&after));
        Arc::make_mut(&mut after.contents).probes[0].offset += 16;
        assert!(before.is_same_file(&after) && !before.has_same_probes(&after));
    }
}
