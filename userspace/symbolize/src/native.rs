//! Names from ELF files and the kernel.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use blazesym::symbolize::source::{Elf, Kernel, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};
use memsampler_facts::Symbol;
use memsampler_process::fd_path;
use memsampler_unwind::{Format, Image};

/// glibc gives each of these several names, and which one a symbol table yields is chance.
const SYSTEM_CALLS: [&str; 10] =
    ["mmap", "munmap", "mprotect", "mremap", "madvise", "brk", "sbrk", "shmat", "mlock", "pkey_mprotect"];

const MAX_UNUSED_FILES: usize = 32;

/// A file's size, and when it was written.
type Version = (u64, Option<std::time::SystemTime>);

pub(crate) struct NativeNames {
    symbolizer: Symbolizer,
    /// blazesym remembers files by path, and our paths are descriptor numbers, so none may be closed and reused.
    files: Vec<(Arc<File>, Option<Version>)>,
}

impl Default for NativeNames {
    fn default() -> Self {
        Self { symbolizer: Symbolizer::builder().enable_auto_reload(false).build(), files: Vec::new() }
    }
}

impl NativeNames {
    /// The function at `address`, and then those inlined into it. A function without a name gets an empty one.
    pub(crate) fn in_image(&mut self, image: &Image, address: u64) -> Vec<Symbol> {
        let Format::Elf { bias } = image.format else { return vec![Symbol::default()] };
        // blazesym maps the file, so one that has been overwritten since would give wrong names or SIGBUS.
        let version = image.file.metadata().ok().map(|file| (file.len(), file.modified().ok()));
        match self.files.iter().find(|(known, _)| Arc::ptr_eq(known, &image.file)) {
            Some((_, first)) if *first != version => return vec![Symbol::default()],
            Some(_) => {}
            None => {
                self.close_unused();
                self.files.push((image.file.clone(), version));
            }
        }
        let symbols = look_up(&self.symbolizer, &fd_path(&image.file), address.wrapping_sub(bias));
        symbols.unwrap_or_else(|| vec![Symbol::default()])
    }

    /// blazesym cannot forget one file, so it starts afresh once enough of them belong to no process any more.
    fn close_unused(&mut self) {
        if self.files.iter().filter(|(file, _)| Arc::strong_count(file) == 1).count() >= MAX_UNUSED_FILES {
            *self = Self::default();
        }
    }

    pub(crate) fn in_kernel(&self, address: u64) -> String {
        let source =
            Source::Kernel(Kernel { debug_syms: false, vmlinux: blazesym::MaybeDefault::None, ..Kernel::default() });
        let found = self.symbolizer.symbolize_single(&source, Input::AbsAddr(address)).ok();
        found.and_then(|found| found.into_sym()).map_or_else(|| "[kernel]".to_owned(), |found| found.name.into_owned())
    }
}

/// The names in one ELF file of the user's, which may hold no code.
pub struct FileNames {
    symbolizer: Symbolizer,
    path: PathBuf,
}

impl FileNames {
    /// DWARF that several files share is looked for in `folders`, and then where the system keeps it.
    pub fn new(path: &Path, folders: &[PathBuf]) -> Self {
        let folders = folders.iter().map(PathBuf::as_path).chain([Path::new("/usr/lib/debug")]);
        let symbolizer = Symbolizer::builder().enable_auto_reload(false).set_debug_dirs(Some(folders)).build();
        Self { symbolizer, path: path.to_owned() }
    }

    /// The function at an address of the file's own headers, and then those inlined into it.
    pub fn at(&self, address: u64) -> Option<Vec<Symbol>> {
        look_up(&self.symbolizer, &self.path, address)
    }
}

fn look_up(symbolizer: &Symbolizer, path: &Path, address: u64) -> Option<Vec<Symbol>> {
    let attempt = |debug_syms| {
        let source = Source::Elf(Elf { debug_syms, ..Elf::new(path) });
        let found = symbolizer.symbolize_single(&source, Input::VirtOffset(address)).ok()?.into_sym();
        found.filter(|found| !found.name.is_empty())
    };
    // A symbol of unknown size would lend its name to all the nameless code after it.
    let found = attempt(true)
        .or_else(|| attempt(false))
        .filter(|found| found.size.is_some_and(|size| size > 0) || found.code_info.is_some())?;
    let inlined = found.inlined.iter().map(|inlined| symbol(&inlined.name, inlined.code_info.as_ref()));
    let mut symbols: Vec<Symbol> =
        [symbol(&found.name, found.code_info.as_deref())].into_iter().chain(inlined).collect();
    symbols.dedup_by(|inner, outer| inner.name == outer.name);
    Some(symbols)
}

fn symbol(name: &str, source: Option<&CodeInfo<'_>>) -> Symbol {
    let file = source.map(|source| source.to_path().to_string_lossy().into_owned()).unwrap_or_default();
    Symbol { name: public_name(name).to_owned(), file, line: source.and_then(|source| source.line).unwrap_or(0) }
}

fn public_name(name: &str) -> &str {
    let name = name.strip_prefix("__GI_").unwrap_or(name);
    let plain = name.trim_start_matches('_').trim_end_matches("64");
    if SYSTEM_CALLS.contains(&plain) { plain } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn system_calls_go_by_their_public_names() {
        let names = ["__GI___mmap64", "mmap64", "__brk", "__GI___libc_malloc", "_start"].map(public_name);
        assert_eq!(names, ["mmap", "mmap", "brk", "__libc_malloc", "_start"]);
    }
}
