//! The runtime's `Module`, of which each assembly has one, and the image that it was loaded from.

use memsampler_process::TargetMemory;

use super::emitted;
use super::globals::Globals;
use super::image::Image;
use super::metadata::Metadata;
use super::method_table::MethodTable;
use super::words::Words;
use crate::api::words::{is_address, words_at};

/// A module is smaller than this many words.
pub(crate) const MODULE_WORDS: u64 = 256;
const CORE_LIBRARY: &[u8] = b"System.Private.CoreLib";
/// The words of a `PEImage` among which are the pointers to its layouts.
const LAYOUT_WORDS: std::ops::Range<u64> = 11..20;
const IS_MAPPED: u64 = 1 << 32;

/// Where a module keeps what.
#[derive(Debug, Clone)]
pub(crate) struct ModuleLayout {
    version: u32,
    pub core_library: u64,
    name: u64,
    file: u64,
}

impl ModuleLayout {
    pub fn find(memory: &dyn TargetMemory, globals: &Globals) -> Option<Self> {
        let core_library = MethodTable::read(memory, globals.string_type)?.module;
        is_address(core_library).then_some(())?;
        let is_its_name = |text| memory.c_string_at(text, CORE_LIBRARY.len() + 1).as_deref() == Some(CORE_LIBRARY);
        let name = memory.find_field(core_library, MODULE_WORDS, is_its_name)?;
        let has_image = |file| {
            let images = images_of_file(memory, file);
            images.iter().any(|image| memory.u16_at(image.range.start) == Some(u16::from_le_bytes(*b"MZ")))
        };
        let file = name + memory.find_field(core_library + name, 8, has_image)?;
        Some(Self { version: globals.version(), core_library, name, file })
    }

    /// The copies of the module's file. A module that the program emitted has none.
    pub fn images(&self, memory: &dyn TargetMemory, module: u64) -> Vec<Image> {
        let file = memory.address_at(module, self.file);
        file.map(|file| images_of_file(memory, file)).unwrap_or_default()
    }

    pub fn metadata(&self, memory: &dyn TargetMemory, module: u64) -> Option<Metadata> {
        match &self.images(memory, module)[..] {
            [] => emitted::metadata(memory, memory.address_at(module, self.file)?),
            images => images.iter().find_map(|image| image.metadata(memory)),
        }
    }

    /// Whether the module is known to stay as it is: it has a file, and cannot be unloaded.
    pub fn is_fixed(&self, memory: &dyn TargetMemory, module: u64) -> bool {
        let global = self.allocator(memory, self.core_library);
        let is_global = module == self.core_library || (global.is_some() && self.allocator(memory, module) == global);
        is_global && !self.images(memory, module).is_empty()
    }

    /// The runtime's major version.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The `LoaderAllocator` from whose heaps the module's types and methods come. .NET 6 does not keep it there.
    pub fn allocator(&self, memory: &dyn TargetMemory, module: u64) -> Option<u64> {
        let before_name = match self.version {
            6 => return None,
            7 => 8,
            _ => 16,
        };
        memory.address_at(module, self.name.checked_sub(before_name)?)
    }
}

/// `file` is a `PEAssembly`, which points to a `PEImage`, which points to each `PEImageLayout`. Those point back.
fn images_of_file(memory: &dyn TargetMemory, file: u64) -> Vec<Image> {
    let Some(owner) = memory.address_at(file, 8) else { return Vec::new() };
    let read_layout = |word: u64| {
        let [_virtual_table, base, size_and_flags, rest @ ..] =
            words_at::<9>(memory, memory.address_at(owner, 8 * word)?)?;
        let size = size_and_flags & 0xffff_ffff;
        let is_layout = rest.contains(&owner) && is_address(base) && size > 0 && size_and_flags >> 48 == 0;
        is_layout.then(|| Image { range: base..base + size, is_mapped: size_and_flags & IS_MAPPED != 0 })
    };
    let mut images: Vec<Image> = LAYOUT_WORDS.filter_map(read_layout).collect();
    images.dedup();
    images
}
