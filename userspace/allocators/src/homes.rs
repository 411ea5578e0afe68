//! The files of a process that hold allocators.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use memsampler_process::{Mapping, Process, lock};

use crate::binary::{Binary, Cache};
use crate::contents::C_LIBRARIES;
use crate::custom::Matches;
use crate::{ALLOCATORS, Contents, CustomFunction, Returns, glibc};

const MAX_FILES: usize = 4096;
/// Each one takes a descriptor, and its probes take more.
const MAX_HOMES: usize = 16;

/// A file's device, inode, size and time of change.
type Version = (u64, u64, u64, i64, i64);

/// A file with something to probe, or to say.
pub struct Home {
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

impl Home {
    /// Whether both are one file, whatever has happened to it.
    pub fn is_same_file(&self, other: &Self) -> bool {
        (self.version.0, self.version.1) == (other.version.0, other.version.1)
    }

    /// Whether this file's probes also serve `other`. An upgrade or a `chmod` changes a file's times, but not its code.
    pub fn is_same(&self, other: &Self) -> bool {
        let places =
            |home: &Self| home.contents.probes.iter().map(|probe| (probe.offset, probe.size)).collect::<Vec<_>>();
        self.is_same_file(other) && (self.version == other.version || places(self) == places(other))
    }

    /// Whether it is still mapped. A search can miss a file whose mapping is being changed.
    pub fn is_among(&self, mappings: &[Mapping]) -> bool {
        mappings.iter().any(|mapping| mapping.file.inode == self.version.1 && mapping.file_name() == self.name)
    }

    /// Whether it has an allocator beside its own code, which calls that allocator directly and through no import.
    pub fn has_linked_in(&self) -> bool {
        let is_allocator_alone = self.name.contains("malloc") || self.contents.defines_malloc;
        !self.contents.allocators.is_empty() && (self.is_program || !is_allocator_alone)
    }
}

fn version(file: &File) -> Option<Version> {
    file.metadata().ok().map(|file| (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

/// One mapping of each file that holds code. An old loader has a malloc of its own, which it uses only at the start.
pub(crate) fn code_files(mappings: &[Mapping]) -> impl Iterator<Item = &Mapping> {
    let mut seen = BTreeSet::new();
    let is_library = |mapping: &Mapping| {
        crate::is_allocator(mapping)
            && !glibc::is_loader(mapping.file_name())
            && !mapping.file_name().contains("memsampler-shim")
    };
    mappings
        .iter()
        .filter(move |found| found.executable && is_library(found) && seen.insert(found.file))
        .take(MAX_FILES)
}

/// Most files are the same in every process, and at every look.
fn usual_contents(file: &File, version: Version, is_program: bool, returns: Returns) -> Arc<Contents> {
    static KNOWN: Mutex<BTreeMap<(Version, bool, Returns), Arc<Contents>>> = Mutex::new(BTreeMap::new());
    if let Some(contents) = lock(&KNOWN).get(&(version, is_program, returns)) {
        return contents.clone();
    }
    let cache = Cache::new(file);
    let contents = Binary::native(&cache).and_then(|binary| Contents::of(&binary, is_program, &[], returns).ok());
    let contents = Arc::new(contents.unwrap_or_default());
    let mut known = lock(&KNOWN);
    if known.len() >= 4 * MAX_FILES {
        known.clear();
    }
    known.insert((version, is_program, returns), contents.clone());
    contents
}

/// The program, and every library with an allocator or one of the `custom` functions.
///
/// It fails only because of a custom function. One whose library is not loaded yet is no error, but is among the gaps.
pub fn find(
    process: &Process,
    mappings: &[Mapping],
    custom: &'static [CustomFunction],
    returns: Returns,
) -> Result<Vec<Home>, String> {
    let program = process.open_proc("exe").ok().as_ref().and_then(version);
    let open = |mapping: &Mapping| Some((mapping.file_name().to_owned(), process.open_mapped(mapping).ok()?));
    let expected =
        ALLOCATORS.iter().filter_map(|known| Some((known.name().to_owned(), known.locate(process, mappings)?)));
    let mut homes = Vec::<Home>::new();
    let mut matches = Matches::new(custom);
    let mut left_out = 0;
    // Other libraries cannot crowd out the C library, or those of the custom functions.
    let mut taken = [0; 2];
    for (name, file) in code_files(mappings).filter_map(open).chain(expected) {
        let is_new = |new: &Version| homes.iter().all(|home| (home.version.0, home.version.1) != (new.0, new.1));
        let Some(version) = version(&file).filter(is_new) else { continue };
        let is_program = program.is_some_and(|program| (program.0, program.1) == (version.0, version.1));
        let mut contents = usual_contents(&file, version, is_program, returns);
        let mut matters_most = contents.allocators.iter().any(|name| C_LIBRARIES.contains(name));
        let cache = Cache::new(&file);
        if let Some(binary) = matches.concern(&name).then(|| Binary::native(&cache)).flatten() {
            let found = matches.in_file(&name, &binary)?;
            if !found.is_empty() {
                contents = Arc::new(Contents::of(&binary, is_program, &found, returns)?);
                matters_most = true;
            }
        }
        let taken = &mut taken[usize::from(matters_most)];
        if is_program || (!contents.probes.is_empty() && *taken < MAX_HOMES) {
            *taken += usize::from(!is_program);
            homes.push(Home { name, file, is_program, contents, version });
        } else {
            left_out += usize::from(!contents.probes.is_empty());
        }
    }
    let program = homes.iter_mut().find(|home| home.is_program);
    let mut awaited =
        matches.finish(program.as_ref().filter(|home| home.contents.is_stripped).map(|home| &*home.name))?;
    if left_out > 0 {
        awaited.insert(format!("has more than {MAX_HOMES} libraries with an allocator, so calls to some are not seen"));
    }
    if let Some(program) = program.filter(|_| !awaited.is_empty()) {
        Arc::make_mut(&mut program.contents).gaps.extend(awaited);
    }
    Ok(homes)
}

/// Whether a program that has not run yet may be about to load an allocator other than its C library's.
pub fn may_load_another(process: &Process) -> bool {
    let is_preload = |(key, value): &(String, String)| key == "LD_PRELOAD" && !value.is_empty();
    let names_one = |program: File| {
        let cache = Cache::new(&program);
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
            let homes = find(&process, &process.maps().unwrap(), &[], Returns::default()).unwrap();
            homes.into_iter().find(|home| home.contents.defines_malloc).unwrap()
        };
        let before = library();
        let mut after = library();
        after.version.3 += 1;
        assert!(before.is_same(&after));
        Arc::make_mut(&mut after.contents).probes[0].offset += 16;
        assert!(before.is_same_file(&after) && !before.is_same(&after));
    }
}
