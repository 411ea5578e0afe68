//! Follows a file's links to its debug information, inside the target's root.
//!
//! The only place outside that root is the host's own debug folder, which is searched by build id alone.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memsampler_process::{Binary, Process};
use object::Object;

use super::symbol_copy::{Elf, MAX_FILE_BYTES, ReadAt};
use crate::build_id::debug_file_path;

pub(super) const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// A file, and its path in the target.
pub(super) type Found = (File, PathBuf);

fn has_build_id(file: &File, wanted: &[u8]) -> bool {
    !wanted.is_empty() && Elf::parse(&Binary::new(file)).is_ok_and(|elf| elf.build_id() == Ok(Some(wanted)))
}

fn has_checksum(file: &File, wanted: u32) -> bool {
    let mut input = ReadAt { file, offset: 0 }.take(MAX_FILE_BYTES);
    let mut sum = crc32fast::Hasher::new();
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = input.read(&mut buffer) {
        sum.update(&buffer[..count]);
    }
    sum.finalize() == wanted
}

fn search(
    process: &Process,
    debug_folder: &Path,
    build_id: &[u8],
    paths: &[PathBuf],
    matches: impl Fn(&File) -> bool,
) -> Option<Found> {
    let stored = debug_file_path(&build_id[..build_id.len().min(64)]).map(|path| debug_folder.join(path));
    let in_host = stored.iter().filter_map(|path: &PathBuf| Some((File::open(path).ok()?, path.clone())));
    let in_target =
        stored.iter().chain(paths).filter_map(|path| Some((process.open_file_after_exit(path).ok()?, path.clone())));
    in_host.chain(in_target).find(|(file, _)| matches(file))
}

/// What the build id or `.gnu_debuglink` names, in the places where gdb looks.
pub(super) fn debug_file(process: &Process, debug_folder: &Path, elf: &Elf<'_>, path: &Path) -> Option<Found> {
    let (name, checksum) = elf.gnu_debuglink().ok().flatten().unwrap_or_default();
    let name = Path::new(OsStr::from_bytes(name)).file_name();
    let folder = path.parent()?;
    let mirrored = debug_folder.join(folder.strip_prefix("/").unwrap_or(folder));
    let folders = [folder.to_owned(), folder.join(".debug"), mirrored, debug_folder.to_owned()];
    let paths: Vec<_> =
        folders.iter().filter_map(|folder| Some(folder.join(name?))).filter(|other| other != path).collect();
    let build_id = elf.build_id().ok().flatten().unwrap_or_default();
    let matches =
        |file: &File| if build_id.is_empty() { has_checksum(file, checksum) } else { has_build_id(file, build_id) };
    search(process, debug_folder, build_id, &paths, matches)
}

/// The DWARF that `dwz` has moved to a file which several share, and its build id.
pub(super) fn shared_dwarf<'a>(process: &Process, elf: &Elf<'a>, path: &Path) -> Option<(File, &'a [u8])> {
    let (name, build_id) = elf.gnu_debugaltlink().ok()??;
    let paths = [path.parent()?.join(OsStr::from_bytes(name))];
    search(process, DEBUG_FOLDER.as_ref(), build_id, &paths, |file| has_build_id(file, build_id))
        .map(|(file, _)| (file, build_id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installed_debug_file_is_found_without_a_link() {
        let debug_folder = tempfile::tempdir().unwrap();
        let program = std::env::current_exe().unwrap();
        let process = Process::open(std::process::id()).unwrap();
        let file = File::open(&program).unwrap();
        let binary = Binary::new(&file);
        let elf = Elf::parse(&binary).unwrap();
        let found = || debug_file(&process, debug_folder.path(), &elf, &program).map(|(_, path)| path);
        assert_eq!((elf.gnu_debuglink(), found()), (Ok(None), None));
        let hex: String = elf.build_id().unwrap().unwrap().iter().map(|byte| format!("{byte:02x}")).collect();
        let installed = debug_folder.path().join(format!(".build-id/{}/{}.debug", &hex[..2], &hex[2..]));
        std::fs::create_dir_all(installed.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(&program, &installed).unwrap();
        assert_eq!(found(), Some(installed));
    }
}
