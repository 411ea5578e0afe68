//! Files of code, each opened and read once however many processes map it.

mod validate;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};

use memsampler_process::{Binary, FileSource, Mapping, Process, lock};
use object::elf::PT_GNU_EH_FRAME;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSection};

use validate::Section;

/// This is several times the size of the unwind table of a browser.
const MAX_TABLE_BYTES: u64 = 256 << 20;
/// This bounds the tables of all files together. Stacks are truncated in the code of any further file.
const MAX_TOTAL_BYTES: u64 = 1 << 30;
const MAX_VDSO_BYTES: u64 = 1 << 20;

pub(crate) type Elf<'a> = ElfFile64<'a, Endianness, &'a Binary<'a>>;
/// The device, the inode, the size and the time of the last write.
type Version = (u64, u64, u64, i64, i64);

static OPEN: Mutex<BTreeMap<Version, Weak<CodeFile>>> = Mutex::new(BTreeMap::new());
static TOTAL_BYTES: AtomicU64 = AtomicU64::new(0);
static VDSO: LazyLock<Option<Arc<CodeFile>>> = LazyLock::new(|| copy_vdso().map(CodeFile::new));

#[derive(Debug)]
pub(crate) struct CodeFile {
    pub(crate) file: Arc<File>,
    version: Option<Version>,
    tables: OnceLock<Tables>,
}

/// The unwind tables of a file. They are copied, not mapped, because the target could cut the file short.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tables {
    pub(crate) index: Option<Section>,
    pub(crate) frames: Option<Section>,
}

impl CodeFile {
    fn new(file: File) -> Arc<Self> {
        Arc::new(Self { version: version_of(&file), file: Arc::new(file), tables: OnceLock::new() })
    }

    /// The file behind `mapping` if it is ELF or PE. A JIT compiler's memory file is neither.
    pub(crate) fn open(files: &dyn FileSource, mapping: &Mapping) -> Option<Arc<Self>> {
        if mapping.name == "[vdso]" {
            return VDSO.clone();
        }
        let file = files.open_mapped(mapping).ok()?;
        let mut magic = [0; 4];
        file.read_exact_at(&mut magic, 0).ok().filter(|()| &magic == b"\x7fELF" || magic.starts_with(b"MZ"))?;
        let version = version_of(&file)?;
        let mut open = lock(&OPEN);
        open.get(&version).and_then(Weak::upgrade).or_else(|| {
            if open.len().is_multiple_of(256) {
                open.retain(|_, file| file.strong_count() > 0);
            }
            let new = Self::new(file);
            open.insert(version, Arc::downgrade(&new));
            Some(new)
        })
    }

    pub(crate) fn tables(&self) -> &Tables {
        self.tables.get_or_init(|| {
            let budget = MAX_TOTAL_BYTES.saturating_sub(TOTAL_BYTES.load(Ordering::Relaxed)).min(MAX_TABLE_BYTES);
            let tables = self.read_tables(budget).filter(|_| self.is_unchanged()).unwrap_or_default();
            TOTAL_BYTES.fetch_add(tables.bytes(), Ordering::Relaxed);
            tables
        })
    }

    pub(crate) fn is_unchanged(&self) -> bool {
        version_of(&self.file) == self.version
    }

    fn read_tables(&self, budget: u64) -> Option<Tables> {
        let cache = Binary::new(&self.file);
        let elf = Elf::parse(&cache).ok()?;
        let read = |(address, offset, size): (u64, u64, u64), budget: u64| {
            let mut bytes = vec![0; (size <= budget).then_some(size)? as usize];
            self.file.read_exact_at(&mut bytes, offset).ok()?;
            Some((address..address.checked_add(size)?, bytes.into()))
        };
        let frames = elf.section_by_name(".eh_frame");
        let frames =
            frames.and_then(|section| section.file_range().map(|(offset, size)| (section.address(), offset, size)));
        let endian = elf.endian();
        let index = elf.elf_program_headers().iter().find(|header| header.p_type(endian) == PT_GNU_EH_FRAME);
        let index = index.map(|header| (header.p_vaddr(endian), header.p_offset(endian), header.p_filesz(endian)));
        let frames: Section = read(frames?, budget)?;
        // A table can do without an index that is damaged, or has no room.
        let index = index.and_then(|index| read(index, budget - frames.1.len() as u64));
        let index = index.filter(|index| validate::is_safe_to_run(&frames, Some(index)));
        (index.is_some() || validate::is_safe_to_run(&frames, None)).then_some(Tables { index, frames: Some(frames) })
    }
}

impl Drop for CodeFile {
    fn drop(&mut self) {
        TOTAL_BYTES.fetch_sub(self.tables.get().map_or(0, Tables::bytes), Ordering::Relaxed);
    }
}

impl Tables {
    fn bytes(&self) -> u64 {
        self.index.iter().chain(&self.frames).map(|section| section.1.len() as u64).sum()
    }
}

fn version_of(file: &File) -> Option<Version> {
    let about = file.metadata().ok()?;
    Some((about.dev(), about.ino(), about.len(), about.mtime(), about.mtime_nsec()))
}

/// Every 64-bit process has the same vDSO, and reading our own faults nothing into the target.
fn copy_vdso() -> Option<File> {
    let process = Process::open(std::process::id()).ok()?;
    let mapping = process.maps().ok()?.into_iter().find(|mapping| mapping.name == "[vdso]")?;
    let mut bytes = vec![0; mapping.size().min(MAX_VDSO_BYTES) as usize];
    // Its pages are absent until they are used, and no file has them. This is memsampler's own memory.
    process.open_proc("mem").ok()?.read_exact_at(&mut bytes, mapping.start).ok()?;
    let mut file = File::from(rustix::fs::memfd_create("vdso", rustix::fs::MemfdFlags::CLOEXEC).ok()?);
    file.write_all(&bytes).ok()?;
    Some(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_take_no_more_than_their_room() {
        let file = CodeFile::new(File::open("/proc/self/exe").unwrap());
        let whole = file.read_tables(MAX_TABLE_BYTES).unwrap();
        let frames = whole.frames.as_ref().unwrap().1.len() as u64;
        let taken = |budget| file.read_tables(budget).map(|tables| tables.bytes());
        assert!(whole.bytes() > frames);
        let budgets = [whole.bytes(), whole.bytes() - 1, frames - 1];
        assert_eq!(budgets.map(taken), [Some(whole.bytes()), Some(frames), None]);
    }
}
