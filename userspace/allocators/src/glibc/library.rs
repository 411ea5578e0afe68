//! The files that glibc consists of.

use std::fs::File;
use std::path::Path;

use memsampler_process::{Mapping, Process};

/// Where the library is looked for in an image that was put together file by file, with the loader elsewhere.
const USUAL_FOLDERS: [&str; 4] = ["/lib/x86_64-linux-gnu", "/lib/aarch64-linux-gnu", "/lib64", "/usr/lib"];

/// Opens the library that the process has loaded, or is about to load.
pub(super) fn open(process: &Process, mappings: &[Mapping]) -> Option<File> {
    let named = |test: fn(&str) -> bool| mappings.iter().find(|mapping| test(mapping.file_name()));
    // Just after exec only the loader is mapped, and glibc keeps the two side by side.
    let loader = named(is_loader)?;
    if let Some(library) = named(is_library) {
        return process.open_mapped(library).ok();
    }
    let mut folders = Path::new(&loader.name).parent().into_iter().chain(USUAL_FOLDERS.map(Path::new));
    folders.find_map(|folder| process.open_file(&folder.join("libc.so.6")).ok())
}

/// Whether a file of this name is glibc.
pub(super) fn is_library(file_name: &str) -> bool {
    file_name == "libc.so.6" || (file_name.starts_with("libc-2.") && file_name.ends_with(".so"))
}

pub(super) fn is_loader(file_name: &str) -> bool {
    file_name.starts_with("ld-linux") || file_name.starts_with("ld-2.")
}
