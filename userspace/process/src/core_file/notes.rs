//! A core's notes: the process, its threads, its auxiliary vector and its mapped files.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use memsampler_facts::text::printable;
use object::LittleEndian as Little;
use object::elf::{self, FileHeader64};
use object::read::elf::NoteIterator;

use super::segments::{ADDRESS_LIMIT, MAX_SEGMENTS, Machine, SMALLEST_PAGE};
use crate::memory::TargetMemory;

/// Offsets in `struct elf_prstatus` and `struct elf_prpsinfo`, which are the same on both machines.
const REGISTERS_AT: usize = 112;
const PID_AT: u64 = 24;
const NAME_AT: Range<usize> = 40..56;
/// Both machines' sets of floating-point registers fit in this many words.
const MAX_VECTOR_WORDS: usize = 66;
const MAX_AUXILIARY_VALUES: usize = 256;
/// Files beyond this many have no name, and so count as anonymous memory.
const MAX_FILES: usize = 1 << 16;

/// A thread at the moment of the dump.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CoreThread {
    /// Its stack pointer.
    pub stack_pointer: u64,
    /// Its general registers, and then the words of its vector registers.
    pub registers: Vec<u64>,
}

/// An entry of `NT_FILE`.
#[derive(Debug, Clone)]
pub(super) struct FileRange {
    pub range: Range<u64>,
    pub offset: u64,
    /// The place in [`Notes::paths`].
    pub file: usize,
}

#[derive(Debug, Default)]
pub(super) struct Notes {
    pub pid: u32,
    pub comm: String,
    pub threads: Vec<CoreThread>,
    /// Sorted and disjoint.
    pub files: Vec<FileRange>,
    pub paths: Vec<PathBuf>,
    /// The kernel begins with a thread. The other writers begin with the process.
    pub begins_with_thread: bool,
    pub has_gdb_note: bool,
    auxiliary_vector: Vec<[u64; 2]>,
}

impl Notes {
    /// Reads up to any damage.
    pub fn parse(bytes: &[u8], machine: Machine) -> Self {
        let mut notes = Self::default();
        let Ok(mut entries) = NoteIterator::<FileHeader64<Little>>::new(Little, 4, bytes) else { return notes };
        let mut is_first = true;
        while let Ok(Some(note)) = entries.next() {
            notes.has_gdb_note |= note.name() == b"GDB";
            match note.n_type(Little) {
                _ if note.name() != b"CORE" => {}
                elf::NT_PRSTATUS => {
                    notes.begins_with_thread |= is_first;
                    notes.threads.extend(thread(note.desc(), machine));
                }
                elf::NT_FPREGSET => notes.add_vector_registers(note.desc()),
                elf::NT_PRPSINFO => notes.set_process(note.desc()),
                elf::NT_AUXV => {
                    let values: Vec<u64> = words(note.desc()).take(2 * MAX_AUXILIARY_VALUES).collect();
                    notes.auxiliary_vector = values.as_chunks().0.to_vec();
                }
                elf::NT_FILE if notes.files.is_empty() => notes.set_files(note.desc()).unwrap_or_default(),
                _ => {}
            }
            is_first = false;
        }
        notes
    }

    /// A value that the kernel gave the program at its start, by its `AT_` number. Zero counts as none.
    pub fn auxiliary_value(&self, key: u64) -> Option<u64> {
        self.auxiliary_vector.iter().find(|&&[found, value]| found == key && value != 0).map(|&[_, value]| value)
    }

    /// A compiler may keep a pointer in one of them.
    fn add_vector_registers(&mut self, bytes: &[u8]) {
        if let Some(thread) = self.threads.last_mut() {
            thread.registers.extend(words(bytes).take(MAX_VECTOR_WORDS).filter(|&word| word != 0));
        }
    }

    fn set_process(&mut self, bytes: &[u8]) {
        self.pid = bytes.u32_at(PID_AT).unwrap_or_default();
        let name = bytes.get(NAME_AT).and_then(|name| name.split(|&byte| byte == 0).next());
        self.comm = printable(String::from_utf8_lossy(name.unwrap_or_default()).into_owned());
    }

    /// The note has a count, the unit of its offsets, three words for each mapping, and then each one's path.
    fn set_files(&mut self, bytes: &[u8]) -> Option<()> {
        let count = usize::try_from(bytes.u64_at(0)?).ok().filter(|&count| count <= MAX_SEGMENTS)?;
        let unit = bytes.u64_at(8)?;
        let (entries, paths) = bytes.get(16..)?.split_at_checked(24 * count)?;
        let mut numbers: HashMap<&[u8], usize> = HashMap::new();
        for (entry, path) in entries.chunks_exact(24).zip(paths.split(|&byte| byte == 0)) {
            let range = entry.u64_at(0)?..entry.u64_at(8)?;
            let offset = entry.u64_at(16)?.saturating_mul(unit);
            let is_sound = !range.is_empty()
                && range.end.max(offset) <= ADDRESS_LIMIT
                && (range.start | range.end).is_multiple_of(SMALLEST_PAGE)
                && path.len() <= libc::PATH_MAX as usize;
            if !is_sound || (numbers.len() == MAX_FILES && !numbers.contains_key(path)) {
                continue;
            }
            let file = *numbers.entry(path).or_insert_with(|| {
                self.paths.push(OsStr::from_bytes(path).into());
                self.paths.len() - 1
            });
            self.files.push(FileRange { range, offset, file });
        }
        self.files.sort_by_key(|entry| entry.range.start);
        self.files.dedup_by(|next, kept| next.range.start < kept.range.end);
        Some(())
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}

/// The registers are a `struct user_regs_struct`.
fn thread(status: &[u8], machine: Machine) -> Option<CoreThread> {
    let (count, stack_pointer_index) = match machine {
        Machine::X86_64 => (27, 19),
        Machine::Arm64 => (34, 31),
    };
    let registers: Vec<u64> = words(status.get(REGISTERS_AT..REGISTERS_AT + 8 * count)?).collect();
    Some(CoreThread { stack_pointer: registers[stack_pointer_index], registers })
}
