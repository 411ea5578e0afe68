//! `gHotSpotVMStructs` and `gHotSpotVMTypes`: where each field of the JVM's structures is.

use memsampler_process::{Binary, FileSource, Mapping};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSegment, ObjectSymbol};
use rustc_hash::FxHashMap;

use crate::jvm::hotspot::memory::Memory;

/// JDK 17 has about 800 fields and 800 types, and exports about 1,000 symbols.
const MAX_ENTRIES: u64 = 8192;
const MAX_SYMBOLS: usize = 1 << 18;

/// The addresses of the variables whose names begin with `gHotSpotVM`, by the rest of their names.
pub(crate) struct Exports(FxHashMap<String, u64>);

impl Exports {
    /// Reads the library's dynamic symbols. `first` is the mapping of the start of the library.
    pub fn read(files: &dyn FileSource, first: &Mapping, page_size: u64) -> Option<Self> {
        let file = files.open_mapped(first).ok()?;
        let cache = Binary::new(&file);
        let elf = ElfFile64::<Endianness, _>::parse(&cache).ok()?;
        let bias = first.start.wrapping_sub(elf.segments().next()?.address() & !(page_size - 1));
        let exports = elf.dynamic_symbols().take(MAX_SYMBOLS).filter_map(|symbol| {
            Some((symbol.name().ok()?.strip_prefix("gHotSpotVM")?.to_owned(), symbol.address().wrapping_add(bias)))
        });
        Some(Self(exports.collect())).filter(|exports| exports.0.contains_key("Structs"))
    }

    fn value(&self, memory: &impl Memory, name: &str) -> Option<u64> {
        memory.word(*self.0.get(name)?, 0)
    }

    /// Reads the given columns of each row of `table`, stopping at the row whose first column is null.
    fn rows<const N: usize>(&self, memory: &impl Memory, table: &str, columns: [&str; N]) -> Option<Vec<[u64; N]>> {
        let start = self.value(memory, &format!("{table}s"))?;
        let stride = self.value(memory, &format!("{table}EntryArrayStride")).filter(|&stride| stride <= 256)?;
        let offsets = columns.map(|column| self.value(memory, &format!("{table}Entry{column}Offset")));
        let mut rows = Vec::new();
        for index in 0..MAX_ENTRIES {
            let bytes = memory.bytes(start.wrapping_add(index * stride), stride)?;
            let mut row = [0; N];
            for (value, offset) in row.iter_mut().zip(offsets) {
                *value = bytes.as_slice().word(0, offset?)?;
            }
            if row[0] == 0 {
                return Some(rows);
            }
            rows.push(row);
        }
        None
    }
}

#[derive(Default)]
pub(crate) struct Tables {
    /// By `Type::field`: its offset, or its address if it is static, or its value if it is a constant.
    fields: FxHashMap<String, u64>,
    sizes: FxHashMap<String, u64>,
    /// When the readers are fuzzed, offsets and sizes are derived from this seed in place of the two maps.
    #[cfg(any(test, fuzzing))]
    seed: Option<u64>,
}

impl Tables {
    pub fn read(exports: &Exports, memory: &impl Memory) -> Option<Self> {
        let mut tables = Self::default();
        let mut type_names = FxHashMap::default();
        let mut type_name = |address| type_names.entry(address).or_insert_with(|| memory.text(address)).clone();
        let columns = ["TypeName", "FieldName", "IsStatic", "Offset", "Address"];
        for [owner, field, is_static, offset, address] in exports.rows(memory, "Struct", columns)? {
            let name = format!("{}::{}", type_name(owner)?, memory.text(field)?);
            tables.fields.insert(name, if is_static as u32 == 0 { offset } else { address });
        }
        for [name, size] in exports.rows(memory, "Type", ["TypeName", "Size"])? {
            tables.sizes.insert(type_name(name)?, size);
        }
        for [name, value] in exports.rows(memory, "LongConstant", ["Name", "Value"]).unwrap_or_default() {
            tables.fields.extend(memory.text(name).map(|name| (name, value)));
        }
        Some(tables)
    }

    /// The offset of a field such as `Method::_constMethod`, or its address if it is static.
    pub fn at(&self, field: &str) -> Option<u64> {
        self.fields.get(field).copied().or_else(|| self.make_up(field))
    }

    /// Like `at`, for a field that older JDKs have under the name `older`.
    pub fn at_either(&self, field: &str, older: &str) -> Option<u64> {
        self.at(field).or_else(|| self.at(older))
    }

    /// The value of a static pointer, unless it is null.
    pub fn global(&self, memory: &(impl Memory + ?Sized), field: &str) -> Option<u64> {
        memory.pointer(self.at(field)?, 0)
    }

    pub fn size(&self, name: &str) -> Option<u64> {
        self.sizes.get(name).copied().or_else(|| self.make_up(name)).filter(|&size| size <= 1 << 16)
    }

    #[cfg(not(any(test, fuzzing)))]
    fn make_up(&self, _name: &str) -> Option<u64> {
        None
    }

    #[cfg(any(test, fuzzing))]
    fn make_up(&self, name: &str) -> Option<u64> {
        use std::hash::BuildHasher;
        Some(rustc_hash::FxBuildHasher.hash_one((self.seed?, name)) % 16 * 8)
    }

    #[cfg(any(test, fuzzing))]
    pub fn of(fields: FxHashMap<String, u64>, sizes: FxHashMap<String, u64>) -> Self {
        Self { fields, sizes, seed: None }
    }

    /// Tables in which every field exists, at a small offset that depends on the first of `bytes`.
    #[cfg(any(test, fuzzing))]
    pub fn made_up(bytes: &[u8]) -> Self {
        Self { seed: Some(bytes.word(0, 0).unwrap_or(0)), ..Self::default() }
    }
}
