//! The search of folders for files with certain build ids. Names and layouts play no part in a match.

use std::collections::{HashMap, HashSet, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::build_id::debug_file_path;
use crate::fetch::elf::{Contents, DebugFile};
use crate::fetch::library::Library;

/// The limit on the entries that are searched in each folder that the user gives.
const MAX_ENTRIES: usize = 200_000;

pub(crate) struct Search<'a> {
    libraries: &'a [Library],
    has_folders: bool,
    /// The best file so far for each build id that is wanted.
    found: HashMap<&'a [u8], Option<DebugFile>>,
    /// For a library's name, a file that is named after it and has another build id.
    other_builds: HashMap<&'a str, PathBuf>,
}

impl<'a> Search<'a> {
    pub fn run(folders: &[PathBuf], libraries: &'a [Library], say: &mut dyn FnMut(String)) -> Self {
        let ids = libraries.iter().map(|library| &library.build_id[..]).filter(|id| !id.is_empty());
        let found = ids.clone().map(|id| (id, None)).collect();
        let mut search = Self { libraries, has_folders: !folders.is_empty(), found, other_builds: HashMap::new() };
        for folder in folders {
            // The standard paths are tried first, so that they are found even in a folder that is too large to search.
            for path in ids.clone().filter_map(debug_file_path) {
                search.consider(&folder.join(path));
            }
            if let Err(error) = search.walk(folder) {
                say(format!("warning: not all of {} was searched for symbols: {error}", folder.display()));
            }
        }
        search
    }

    fn walk(&mut self, root: &Path) -> Result<(), String> {
        let mut paths = VecDeque::from([root.to_owned()]);
        let mut seen = HashSet::new();
        let mut entries = 0;
        let mut outcome = Ok(());
        while let Some(path) = paths.pop_front().filter(|_| !self.is_done()) {
            // Links are followed, and may form a loop.
            let Some(file) = path.metadata().ok().filter(|file| seen.insert((file.dev(), file.ino()))) else {
                continue;
            };
            let read = if file.is_dir() {
                path.read_dir().map(|listing| {
                    let mut inside: Vec<_> =
                        listing.flatten().take(MAX_ENTRIES - entries).map(|entry| entry.path()).collect();
                    inside.sort();
                    entries += inside.len();
                    paths.extend(inside);
                })
            } else if file.is_file() {
                std::fs::File::open(&path).map(|_| self.consider(&path))
            } else {
                Ok(())
            };
            outcome = outcome.and(read.map_err(|error| format!("cannot read {}: {error}", path.display())));
        }
        if entries == MAX_ENTRIES && !self.is_done() {
            return Err(format!("it has more than {MAX_ENTRIES} entries; give a folder inside it"));
        }
        outcome
    }

    fn is_done(&self) -> bool {
        self.found.values().all(|best| best.as_ref().is_some_and(|file| file.contents == Contents::Lines))
    }

    fn consider(&mut self, path: &Path) {
        let Some(file) = DebugFile::open(path) else { return };
        if let Some(best) = self.found.get_mut(&file.build_id[..]) {
            if best.as_ref().is_none_or(|best| best.contents < file.contents) {
                *best = Some(file);
            }
            return;
        }
        let names = [path.file_name(), path.file_stem()];
        if let Some(library) = self.libraries.iter().find(|library| names.contains(&Some(library.name.as_ref()))) {
            self.other_builds.entry(&library.name).or_insert(file.path);
        }
    }

    /// The library's symbols, or else why there are none.
    pub fn take(&mut self, library: &Library) -> (Option<DebugFile>, Vec<String>) {
        let miss = match (self.found.remove(&library.build_id[..]), self.other_builds.get(&library.name[..])) {
            (None, _) => "no build id to match by; link with --build-id".to_owned(),
            (Some(Some(file)), _) if file.contents > Contents::Stripped => return (Some(file), Vec::new()),
            (_, Some(path)) => format!("{} is from another build", path.display()),
            (Some(Some(file)), _) => format!("{} is stripped too", file.path.display()),
            _ if self.has_folders => "nothing under --symbols matches by build id".to_owned(),
            _ => return (None, Vec::new()),
        };
        (None, vec![miss])
    }
}
