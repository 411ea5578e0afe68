//! Which words of the target lead to its allocator, and what to put in their place.
//!
//! Imports that are bound already are changed one by one. The allocator's own symbol table is changed too, so the
//! linker binds all later ones to the wrappers by itself: lazy slots, new libraries and `dlsym`. Nothing here ever has
//! to race with the linker for a library that it is still relocating.

use std::collections::BTreeMap;
use std::io;

use anyhow::{Result, bail, ensure};
use memsampler_process::Mapping;

use crate::control::Addresses;
use crate::image::is_shim;
use crate::layout;
use crate::linker::{Flavor, Linker};
use crate::memory::Memory;
use crate::module::{Export, Module};
use crate::symbols::{self, Exports};

const MAX_LINKER_WORDS: u64 = 1 << 14;
const PAGE_WORDS: usize = 512;

/// The allocator that the target's imports are bound to.
pub(crate) struct Allocator {
    exports: Exports,
    /// Whether its `malloc` calls no other entry point, and so gets a faster wrapper.
    has_leaf_malloc: bool,
}

impl Allocator {
    /// Finds the allocator among the modules of `global`, which are in the order in which symbols are looked up.
    pub fn find(global: &[Module]) -> Result<Self> {
        let exports = symbols::find(global);
        let is_indirect = exports.iter().flatten().any(|export| export.is_indirect);
        ensure!(!is_indirect, "the allocator chooses its functions at run time (ifunc); use --malloc auto");
        let Some(malloc) = exports[0] else { bail!("the process has no malloc; use --malloc off") };
        let owner = global.iter().find(|module| module.bias == malloc.bias);
        Ok(Self { exports, has_leaf_malloc: owner.is_some_and(symbols::has_leaf_malloc) })
    }

    /// The addresses in the allocator's symbol table. It fails if they lead to another shim, or to no code.
    pub fn functions(&self, mappings: &[Mapping]) -> Result<Addresses> {
        let addresses = self.exports.map(|export| export.map_or(0, |export| export.address));
        for &address in addresses.iter().filter(|&&address| address != 0) {
            match mappings.iter().find(|mapping| mapping.contains(address)) {
                Some(mapping) if is_shim(mapping) => bail!(
                    "the shim of another version of memsampler is active in this process; attach with that version, or \
                     use --malloc auto"
                ),
                Some(mapping) if mapping.executable => {}
                _ => bail!("the allocator's symbols do not point to code; use --malloc auto"),
            }
        }
        Ok(addresses)
    }

    /// Rewrites a read-only byte with itself, since a kernel can be set to forbid such writes.
    pub fn check_writable(&self, memory: &Memory) -> Result<()> {
        let rewrite = |export: &Export| memory.write(export.value_at, &[memory.read::<u8>(export.value_at)?]);
        let is_allowed = self.exports.iter().flatten().take(1).try_for_each(rewrite).is_ok();
        ensure!(
            is_allowed,
            "the kernel forbids writes to read-only memory (proc_mem.force_override); use --malloc auto"
        );
        Ok(())
    }

    /// The wrappers of the shim at `base`.
    pub fn wrappers(&self, base: u64) -> Addresses {
        let mut offsets = layout::WRAPPERS;
        if self.has_leaf_malloc {
            offsets[0] = layout::LEAF_MALLOC;
        }
        offsets.map(|offset| base + offset)
    }

    /// What must change so that everything that leads to a function in `from` leads to its counterpart in `to`.
    pub fn plan(&self, memory: &Memory, linker: &Linker, from: &Addresses, to: &Addresses) -> Result<Patches> {
        let mut patches = BTreeMap::new();
        let leading_to = |word: u64| (0..from.len()).filter(move |&at| self.exports[at].is_some() && from[at] == word);
        for module in linker.modules(memory)? {
            let mut words = Words { memory, start: 0, page: Vec::new() };
            for import in module.imports() {
                // Two functions can share an address, so the name decides.
                let is_named = |&function: &usize| module.is_named(import, layout::NAMES[function]);
                if let Some(function) = words.at(import.address).and_then(|word| leading_to(word).find(is_named)) {
                    patches.insert(import.address, Patch { from: from[function], to: to[function] });
                }
            }
            // glibc's linker looks up the allocator by hand, and keeps it where no relocation points.
            if module.bias == linker.base && linker.flavor == Flavor::Glibc {
                for address in module.read_only_after_loading().step_by(8).take(MAX_LINKER_WORDS as usize) {
                    if let Some(function) = words.at(address).and_then(|word| leading_to(word).next()) {
                        patches.insert(address, Patch { from: from[function], to: to[function] });
                    }
                }
            }
        }
        for (function, export) in self.exports.iter().enumerate() {
            let Some(Export { value_at, bias, .. }) = *export else { continue };
            let patch = Patch { from: from[function].wrapping_sub(bias), to: to[function].wrapping_sub(bias) };
            if patch.applies(memory, value_at) {
                patches.insert(value_at, patch);
            }
        }
        Ok(Patches(patches))
    }
}

/// Reads aligned words a page at a time.
struct Words<'memory> {
    memory: &'memory Memory,
    start: u64,
    page: Vec<u64>,
}

impl Words<'_> {
    fn at(&mut self, address: u64) -> Option<u64> {
        let start = address - address % (8 * PAGE_WORDS as u64);
        if start != self.start {
            self.start = start;
            self.page = self.memory.read_array(start, PAGE_WORDS).unwrap_or_default();
        }
        self.page.get((address - start) as usize / 8).copied().filter(|_| address.is_multiple_of(8))
    }
}

struct Patch {
    from: u64,
    to: u64,
}

impl Patch {
    fn applies(&self, memory: &Memory, address: u64) -> bool {
        memory.read(address).is_ok_and(|word: u64| word == self.from)
    }
}

/// The words to change, by address. Either value of each word works, so the target is sound after any number of them.
pub(crate) struct Patches(BTreeMap<u64, Patch>);

impl Patches {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Every thread must be stopped: the kernel copies with `rep movsb`, which no processor promises to be atomic, and
    /// a library could be unloaded between the check and the write.
    pub fn apply(&self, memory: &Memory) -> io::Result<()> {
        let mut due = self.0.iter().filter(|&(&address, patch)| patch.applies(memory, address));
        due.try_for_each(|(&address, patch)| memory.write(address, &[patch.to]))
    }
}
