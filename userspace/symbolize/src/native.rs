//! Names from ELF files and the kernel.

pub(crate) mod demangle;
mod dwarf_cost;
mod links;
mod symbol_copy;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use blazesym::symbolize::source::{Elf, Kernel, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};
use memsampler_facts::Symbol;
use memsampler_process::{Binary, Process, fd_path};
use memsampler_unwind::{Format, Image};
use rustc_hash::FxHashMap;

use symbol_copy::MAX_FILE_BYTES;

/// glibc has several aliases for each of these, and a lookup may return any of them.
const SYSTEM_CALLS: [&str; 10] =
    ["mmap", "munmap", "mprotect", "mremap", "madvise", "brk", "sbrk", "shmat", "mlock", "pkey_mprotect"];

const MAX_UNUSED_FILES: usize = 32;
/// The limit on the copies of all files together.
const MAX_TOTAL_BYTES: u64 = 1 << 30;

/// A file's device, inode and size, and when it was written.
type Version = (u64, u64, u64, i64, i64);

pub(crate) struct NativeSymbolizer {
    symbolizer: Symbolizer,
    /// Each file of code, and the paths of the copies that may name it, the best first.
    files: Vec<(Arc<File>, Vec<PathBuf>)>,
    /// The copies of symbols. blazesym caches files by path, and these paths are descriptor numbers, so none may be
    /// closed and reused.
    copies: FxHashMap<Version, Option<File>>,
    bytes: u64,
}

fn symbolizer() -> blazesym::symbolize::Builder {
    Symbolizer::builder().enable_auto_reload(false).enable_demangling(false)
}

impl Default for NativeSymbolizer {
    fn default() -> Self {
        // The one link in a copy is an absolute path, which blazesym joins to each folder.
        let symbolizer = symbolizer().set_debug_dirs(Some(["/proc/self/fd"])).build();
        Self { symbolizer, files: Vec::new(), copies: FxHashMap::default(), bytes: 0 }
    }
}

impl NativeSymbolizer {
    /// The function at `address`, and then those inlined into it. A function without a name gets an empty one.
    pub(crate) fn in_image(&mut self, image: &Image, address: u64) -> Vec<Symbol> {
        let Format::Elf { bias } = image.format else { return vec![Symbol::default()] };
        // If the file was overwritten, the process runs other code than the copy describes.
        if !image.is_unchanged() {
            return vec![Symbol::default()];
        }
        let known = self.files.iter().position(|(known, _)| Arc::ptr_eq(known, &image.file));
        let index = known.unwrap_or_else(|| {
            self.close_unused();
            let sources = self.sources(image);
            self.files.push((image.file.clone(), sources));
            self.files.len() - 1
        });
        let mut sources = self.files[index].1.iter();
        let symbols = sources.find_map(|path| look_up(&self.symbolizer, path, address.wrapping_sub(bias)));
        symbols.unwrap_or_else(|| vec![Symbol::default()])
    }

    fn sources(&mut self, image: &Image) -> Vec<PathBuf> {
        let Some(process) = image.process() else { return Vec::from_iter(self.copy_of(&image.file, None)) };
        let binary = Binary::new(&image.file);
        let path = &*process.path_of(&image.mapping);
        let debug = symbol_copy::Elf::parse(&binary)
            .ok()
            .and_then(|elf| links::debug_file(process, links::DEBUG_FOLDER.as_ref(), &elf, path));
        let files = debug.iter().map(|(file, path)| (file, &**path)).chain([(&*image.file, path)]);
        files.filter_map(|(file, path)| self.copy_of(file, Some((process, path)))).collect()
    }

    /// `origin` is where to look for the DWARF that the file shares with others.
    fn copy_of(&mut self, file: &File, origin: Option<(&Process, &Path)>) -> Option<PathBuf> {
        let metadata = file.metadata().ok()?;
        let version = (metadata.dev(), metadata.ino(), metadata.len(), metadata.mtime(), metadata.mtime_nsec());
        if !self.copies.contains_key(&version) {
            let binary = Binary::new(file);
            let elf = symbol_copy::Elf::parse(&binary).ok()?;
            let shared = origin.and_then(|(process, path)| links::shared_dwarf(process, &elf, path));
            let shared = shared.and_then(|(file, build_id)| Some((self.copy_of(&file, None)?, build_id)));
            let max_bytes = MAX_FILE_BYTES.min(MAX_TOTAL_BYTES.saturating_sub(self.bytes));
            let copy = symbol_copy::make(file, &elf, max_bytes, shared.as_ref().map(|(path, id)| (&**path, *id))).ok();
            self.bytes += copy.as_ref().and_then(|copy| copy.metadata().ok()).map_or(0, |copy| copy.len());
            // The file that it shares may be itself, whose copy is in use by now.
            self.copies.entry(version).or_insert(copy);
        }
        self.copies.get(&version)?.as_ref().map(fd_path)
    }

    /// blazesym cannot forget one file, so it starts afresh once enough of them belong to no process any more.
    fn close_unused(&mut self) {
        let unused = self.files.iter().filter(|(file, _)| Arc::strong_count(file) == 1).count();
        if unused >= MAX_UNUSED_FILES || (unused > 0 && self.bytes > MAX_TOTAL_BYTES - MAX_FILE_BYTES) {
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
pub struct FileSymbolizer {
    symbolizer: Symbolizer,
    path: PathBuf,
}

impl FileSymbolizer {
    /// DWARF that several files share is looked for in `folders`, and then where the system keeps it.
    pub fn new(path: &Path, folders: &[PathBuf]) -> Self {
        let folders = folders.iter().map(PathBuf::as_path).chain([Path::new(links::DEBUG_FOLDER)]);
        let symbolizer = symbolizer().set_debug_dirs(Some(folders)).build();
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
        // Damaged DWARF can make blazesym panic, as by an overflow where those are checked. That must cost only a name.
        let found = catch_unwind(AssertUnwindSafe(|| symbolizer.symbolize_single(&source, Input::VirtOffset(address))));
        let found = found.ok()?.ok()?.into_sym();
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
    let file = source.map(|source| demangle::cut(&source.to_path().to_string_lossy())).unwrap_or_default();
    Symbol {
        name: demangle::readable(public_name(name)),
        file,
        line: source.and_then(|source| source.line).unwrap_or(0),
    }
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

    #[test]
    fn past_the_total_limit_a_copy_has_no_lines_and_then_no_names() {
        use object::Object;
        let file = File::open(std::env::current_exe().unwrap()).unwrap();
        let kept = |max_bytes: u64| {
            let mut names = NativeSymbolizer { bytes: MAX_TOTAL_BYTES - max_bytes, ..NativeSymbolizer::default() };
            let copy = File::open(names.copy_of(&file, None).unwrap()).unwrap();
            let binary = Binary::new(&copy);
            let elf = symbol_copy::Elf::parse(&binary).unwrap();
            ([".symtab", ".debug_line"].map(|name| elf.section_by_name(name).is_some()), copy.metadata().unwrap().len())
        };
        let (all, bytes) = kept(MAX_FILE_BYTES);
        assert_eq!([all, kept(bytes - 4096).0, kept(0).0], [[true, true], [true, false], [false, false]]);
    }
}
