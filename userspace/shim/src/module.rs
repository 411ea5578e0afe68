//! One loaded ELF object, read from untrusted memory. Addresses wrap, as they do in the loader.

use bytemuck::{Pod, Zeroable};
use memsampler_facts::AddrRange;
use object::elf;

use crate::arch;
use crate::memory::Memory;

const MAX_DYNAMIC_ENTRIES: u64 = 1024;
const MAX_HASH_CHAIN: u32 = 4096;
const MAX_RELOCATIONS: u64 = 1 << 20;
const MAX_SEGMENTS: u16 = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    identity: [u8; 16],
    kind: u16,
    machine: u16,
    version: u32,
    entry: u64,
    segments: u64,
    sections: u64,
    flags: u32,
    size: u16,
    segment_size: u16,
    segment_count: u16,
    section_fields: [u16; 3],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    address: u64,
    physical_address: u64,
    file_size: u64,
    size: u64,
    alignment: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    value: u64,
    size: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Relocation {
    address: u64,
    kind: u32,
    symbol: u32,
    addend: u64,
}

/// A symbol that a module exports.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Export {
    /// What the loader would bind an import to.
    pub address: u64,
    /// Where the symbol table keeps that, less `bias`.
    pub value_at: u64,
    pub bias: u64,
    /// Whether `address` is a function that chooses the real one.
    pub is_indirect: bool,
}

/// A word that the loader fills with the address of a symbol, and that the program never writes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Import {
    pub address: u64,
    pub symbol: u32,
}

pub(crate) struct Module<'memory> {
    memory: &'memory Memory,
    pub bias: u64,
    tags: Vec<[u64; 2]>,
    /// Empty if the ELF header is not at `bias`, as in a program that is not position-independent.
    segments: Vec<Segment>,
}

impl<'memory> Module<'memory> {
    /// `dynamic` is the address of its dynamic section.
    pub fn new(memory: &'memory Memory, bias: u64, dynamic: u64) -> Self {
        let entries = (0..MAX_DYNAMIC_ENTRIES).map_while(|index| memory.read(element::<[u64; 2]>(dynamic, index)).ok());
        let tags = entries.take_while(|&[tag, _]: &[u64; 2]| tag != 0).collect();
        let segments = segments(memory, bias).filter(|segments| dynamic_address(segments, bias) == Some(dynamic));
        Self { memory, bias, tags, segments: segments.unwrap_or_default() }
    }

    /// A position-independent module, by the address of its ELF header.
    pub fn at(memory: &'memory Memory, header: u64) -> Option<Self> {
        Some(Self::new(memory, header, dynamic_address(&segments(memory, header)?, header)?))
    }

    pub fn export(&self, name: &str) -> Option<Export> {
        let candidates = self.gnu_hash_chain(name).or_else(|| self.sysv_hash_chain(name))?;
        candidates.into_iter().find_map(|index| {
            let (entry, symbol) = self.symbol(index, name).filter(|(_, symbol)| symbol.section != 0)?;
            Some(Export {
                address: self.bias.wrapping_add(symbol.value),
                value_at: entry.wrapping_add(std::mem::offset_of!(Symbol, value) as u64),
                bias: self.bias,
                is_indirect: symbol.info & 0xf == elf::STT_GNU_IFUNC.0,
            })
        })
    }

    pub fn is_named(&self, import: Import, name: &str) -> bool {
        self.symbol(import.symbol, name).is_some()
    }

    /// The module's imports, in address order. Pointers in writable data are left out, since they are the program's
    /// variables.
    pub fn imports(&self) -> Vec<Import> {
        let read_only = self.read_only_after_loading();
        let is_import = |relocation: &Relocation| match relocation.kind {
            arch::JUMP_SLOT | arch::GLOBAL_DATA => true,
            arch::ABSOLUTE => read_only.contains(&self.bias.wrapping_add(relocation.address)),
            _ => false,
        };
        // Relative relocations come first, name no symbol, and can be millions.
        let relative = self.tag(elf::DT_RELACOUNT).unwrap_or(0);
        let tables = [(elf::DT_RELA, elf::DT_RELASZ, relative), (elf::DT_JMPREL, elf::DT_PLTRELSZ, 0)];
        let relocations = tables.into_iter().filter_map(|(table, size, skipped)| {
            let count = (self.tag(size)? / size_of::<Relocation>() as u64).checked_sub(skipped)?.min(MAX_RELOCATIONS);
            self.memory.read_array(element::<Relocation>(self.pointer(table)?, skipped), count as usize).ok()
        });
        let to_import =
            |found: Relocation| Import { address: self.bias.wrapping_add(found.address), symbol: found.symbol };
        let mut imports: Vec<Import> = relocations.flatten().filter(is_import).map(to_import).collect();
        imports.sort_unstable_by_key(|import| import.address);
        imports
    }

    /// The RELRO segment.
    pub fn read_only_after_loading(&self) -> AddrRange {
        let relro = self.segments.iter().find(|segment| segment.kind == elf::PT_GNU_RELRO.0);
        relro.map_or(0..0, |segment| self.range(segment))
    }

    /// The address of `size` executable bytes that nothing uses, between the end of its code and the end of that page.
    pub fn spare_code(&self, size: u64) -> Option<u64> {
        let is_code = |segment: &&Segment| segment.kind == elf::PT_LOAD.0 && segment.flags & elf::PF_X.0 != 0;
        let end = self.range(self.segments.iter().rfind(is_code)?).end;
        end.checked_next_multiple_of(memsampler_process::page_size())?.checked_sub(size).filter(|&start| start >= end)
    }

    fn range(&self, segment: &Segment) -> AddrRange {
        let start = self.bias.wrapping_add(segment.address);
        start..start.saturating_add(segment.size)
    }

    fn tag(&self, wanted: elf::DynamicTag) -> Option<u64> {
        self.tags.iter().find(|[tag, _]| *tag == wanted.0 as u64).map(|&[_, value]| value)
    }

    /// The address in a dynamic tag. glibc's linker adds the bias to these in place once it has started, and musl's
    /// never does.
    fn pointer(&self, tag: elf::DynamicTag) -> Option<u64> {
        self.tag(tag).map(|value| if value < self.bias { self.bias.wrapping_add(value) } else { value })
    }

    /// The address and contents of a symbol table entry, if it has that name.
    fn symbol(&self, index: u32, name: &str) -> Option<(u64, Symbol)> {
        let entry = element::<Symbol>(self.pointer(elf::DT_SYMTAB)?, index.into());
        let symbol: Symbol = self.memory.read(entry).ok()?;
        let text = self.pointer(elf::DT_STRTAB)?.wrapping_add(symbol.name.into());
        self.memory.holds_string(text, name).then_some((entry, symbol))
    }

    fn word(&self, array: u64, index: u32) -> Option<u32> {
        self.memory.read(element::<u32>(array, index.into())).ok()
    }

    fn gnu_hash_chain(&self, name: &str) -> Option<Vec<u32>> {
        let table = self.pointer(elf::DT_GNU_HASH)?;
        let [bucket_count, first_symbol, bloom_words, _]: [u32; 4] = self.memory.read(table).ok()?;
        let buckets = element::<u64>(table, 2 + u64::from(bloom_words));
        let hashes = element::<u32>(buckets, bucket_count.into());
        let first = self.word(buckets, elf::gnu_hash(name.as_bytes()).checked_rem(bucket_count)?)?;
        // The lowest bit of a hash ends its chain.
        let next = |&index: &u32| {
            (self.word(hashes, index.checked_sub(first_symbol)?)? & 1 == 0).then_some(index.checked_add(1)?)
        };
        Some(chain(first, next))
    }

    fn sysv_hash_chain(&self, name: &str) -> Option<Vec<u32>> {
        let table = self.pointer(elf::DT_HASH)?;
        let bucket_count = self.word(table, 0)?;
        let buckets = element::<u32>(table, 2);
        let links = element::<u32>(buckets, bucket_count.into());
        let first = self.word(buckets, elf::hash(name.as_bytes()).checked_rem(bucket_count)?)?;
        Some(chain(first, |&index| self.word(links, index)))
    }
}

fn chain(first: u32, next: impl FnMut(&u32) -> Option<u32>) -> Vec<u32> {
    std::iter::successors(Some(first), next).take_while(|&index| index != 0).take(MAX_HASH_CHAIN as usize).collect()
}

fn element<T>(array: u64, index: u64) -> u64 {
    array.wrapping_add(index.wrapping_mul(size_of::<T>() as u64))
}

fn segments(memory: &Memory, address: u64) -> Option<Vec<Segment>> {
    let header: Header = memory.read(address).ok()?;
    let is_usable = is_native(bytemuck::bytes_of(&header)) && header.segment_count <= MAX_SEGMENTS;
    is_usable.then(|| memory.read_array(address.wrapping_add(header.segments), header.segment_count.into()).ok())?
}

fn dynamic_address(segments: &[Segment], bias: u64) -> Option<u64> {
    segments.iter().find(|segment| segment.kind == elf::PT_DYNAMIC.0).map(|segment| bias.wrapping_add(segment.address))
}

/// Whether a file that begins with these bytes is a 64-bit program for this processor.
pub(crate) fn is_native(start: &[u8]) -> bool {
    let header = start.get(..size_of::<Header>()).map(bytemuck::pod_read_unaligned::<Header>);
    header.is_some_and(|header| header.identity.starts_with(b"\x7fELF\x02") && header.machine == arch::MACHINE)
}

#[cfg(test)]
mod tests {
    use memsampler_process::Process;

    use super::*;

    /// Every table is made of the same few words, which serve as tags, counts, indexes and pointers to each other.
    #[test]
    fn survives_nonsense() {
        let memory = Memory::open(&Process::open(std::process::id()).unwrap()).unwrap();
        let tags = [elf::DT_HASH, elf::DT_GNU_HASH, elf::DT_SYMTAB, elf::DT_STRTAB, elf::DT_RELA, elf::DT_RELASZ];
        let mut words = vec![0u64; 512];
        let start = words.as_ptr() as u64;
        let mut state = 1u64;
        for _ in 0..200 {
            for (index, word) in words.iter_mut().enumerate() {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
                let values = [0, 1, 1 << 32 | 1, u64::MAX, state, start + (state >> 56) * 8];
                let is_tag = index < 2 * tags.len() && index % 2 == 0;
                *word = if is_tag { tags[index / 2].0 as u64 } else { values[(state >> 33) as usize % values.len()] };
            }
            let module = Module::new(&memory, words[20], std::hint::black_box(&words).as_ptr() as u64);
            assert!(module.export("malloc").is_none() && module.spare_code(128).is_none());
            assert!(module.imports().iter().all(|&import| !module.is_named(import, "malloc")));
        }
    }
}
