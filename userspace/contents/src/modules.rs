//! The programs and libraries that a target has loaded.

use std::cell::OnceCell;

use memsampler_facts::AddrRange;
use memsampler_process::{Mapping, TargetMemory, TargetView};
use memsampler_symbolize::variables::Variables;

use crate::ownership::{Author, author_of};

pub(crate) struct Module<'a> {
    /// The mapping of its first page.
    pub mapping: &'a Mapping,
    /// All that the loader mapped for it, its zero-filled data included.
    pub extent: AddrRange,
    pub author: Author,
    pub is_program: bool,
    /// An address in the target less the address in the file's own tables.
    bias: u64,
    variables: OnceCell<Variables>,
}

impl Module<'_> {
    /// The mangled name of the variable that holds `address`, and that variable's address.
    pub fn variable_at(&self, target: &TargetView<'_>, address: u64) -> Option<(&str, u64)> {
        let read = || target.files.open_mapped(self.mapping).map(|file| Variables::read(&file)).unwrap_or_default();
        let (name, start) = self.variables.get_or_init(read).at(address.wrapping_sub(self.bias))?;
        Some((name, start.wrapping_add(self.bias)))
    }
}

/// Sorted and disjoint.
pub(crate) struct Modules<'a>(pub Vec<Module<'a>>);

impl<'a> Modules<'a> {
    pub fn find(target: &TargetView<'a>) -> Self {
        let mut modules: Vec<Module<'a>> = Vec::new();
        for mapping in target.mappings.iter().filter(|mapping| mapping.is_private_file() && mapping.offset == 0) {
            if modules.last().is_some_and(|last| last.extent.end > mapping.start) {
                continue;
            }
            let Some(segments) = loaded_range(target, mapping) else { continue };
            let is_program = target.is_program(mapping);
            let module = Module {
                mapping,
                extent: mapping.start..mapping.start.saturating_add(segments.end - segments.start),
                author: author_of(mapping, is_program),
                is_program,
                bias: mapping.start.wrapping_sub(segments.start),
                variables: OnceCell::new(),
            };
            if is_loaded(target, &module) {
                modules.push(module);
            }
        }
        Self(modules)
    }

    /// The place in the list of the module that holds `address`.
    #[inline]
    pub fn index_at(&self, address: u64) -> Option<usize> {
        let index = self.0.partition_point(|module| module.extent.end <= address);
        self.0.get(index).filter(|module| module.extent.start <= address).map(|_| index)
    }

    pub fn at(&self, address: u64) -> Option<&Module<'a>> {
        self.index_at(address).map(|index| &self.0[index])
    }
}

/// A program may also map an ELF file only to read it. The loader maps some of it as code.
fn is_loaded(target: &TargetView<'_>, module: &Module<'_>) -> bool {
    let rest = &target.mappings[target.mappings.partition_point(|mapping| mapping.end <= module.extent.start)..];
    let mut inside = rest.iter().take_while(|mapping| mapping.start < module.extent.end);
    inside.any(|mapping| mapping.executable && mapping.file == module.mapping.file)
}

/// The addresses that the segments of the ELF file in `mapping` ask for, from the start of the first page.
fn loaded_range(target: &TargetView<'_>, mapping: &Mapping) -> Option<AddrRange> {
    const MAGIC_64: &[u8] = b"\x7fELF\x02";
    const PT_LOAD: u32 = 1;
    const HEADER_SIZE: u64 = 56;
    let mut page = [0; 4096];
    let length = target.memory.read(mapping.start, &mut page);
    let page = Some(&page[..length]).filter(|page| page.starts_with(MAGIC_64))?;
    let first = page.u64_at(32)?;
    let headers = (0..u64::from(page.u16_at(56)?)).map_while(|index| first.checked_add(index * HEADER_SIZE));
    let loaded = headers.filter(|&header| page.u32_at(header) == Some(PT_LOAD));
    let segments = loaded.filter_map(|header| {
        let start = page.u64_at(header + 16)?;
        Some(start..start.checked_add(page.u64_at(header + 40)?)?)
    });
    let all = segments.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))?;
    Some(all.start - all.start % target.page_size..all.end)
}
