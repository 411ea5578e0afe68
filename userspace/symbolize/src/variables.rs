//! Names data: the variables in a file's symbol tables, and C++ classes.

use std::fs::File;

use memsampler_process::Binary;
use object::LittleEndian as Little;
use object::elf::{FileHeader64, SHT_DYNSYM, SHT_SYMTAB, STT_OBJECT};
use object::read::elf::{FileHeader, SectionHeader, Sym};

use crate::native::demangle::readable;

struct Variable {
    address: u64,
    size: u64,
    /// Where its name starts in [`Variables::names`].
    name: usize,
}

/// The variables of one ELF file, at the addresses that the file itself gives.
#[derive(Default)]
pub struct Variables {
    list: Vec<Variable>,
    /// Mangled, and each ended by a zero.
    names: Vec<u8>,
}

impl Variables {
    /// A file that cannot be read has none.
    pub fn read(file: &File) -> Self {
        let mut variables = Self::default();
        variables.add_all(&Binary::new(file));
        variables.list.sort_by_key(|variable| variable.address);
        variables
    }

    fn add_all(&mut self, binary: &Binary<'_>) -> Option<()> {
        let sections = FileHeader64::<Little>::parse(binary).ok()?.sections(Little, binary).ok()?;
        let mut tables =
            [SHT_SYMTAB, SHT_DYNSYM].into_iter().filter_map(|kind| sections.symbols(Little, binary, kind).ok());
        let table = tables.find(|table| !table.is_empty())?;
        self.names = sections.section(table.string_section()).ok()?.data(Little, binary).ok()?.to_vec();
        let defined = table.iter().filter(|symbol| symbol.st_type() == STT_OBJECT && !symbol.is_undefined(Little));
        let variables = defined.map(|symbol| Variable {
            address: symbol.st_value(Little),
            size: symbol.st_size(Little),
            name: symbol.st_name(Little) as usize,
        });
        self.list = variables.filter(|variable| variable.size > 0).collect();
        Some(())
    }

    /// The mangled name of the variable that holds `address`, and its own address.
    pub fn at(&self, address: u64) -> Option<(&str, u64)> {
        let variable = &self.list[self.list.partition_point(|variable| variable.address <= address).checked_sub(1)?];
        (address - variable.address < variable.size).then_some(())?;
        let name = std::ffi::CStr::from_bytes_until_nul(self.names.get(variable.name..)?).ok()?;
        Some((name.to_str().ok()?, variable.address))
    }
}

/// A variable's name as in source, without the version or the number that tools append.
pub fn variable_name(mangled: &str) -> String {
    let name = mangled.split('@').next().unwrap_or(mangled);
    let name = if name.starts_with("_ZN") { name } else { name.split('.').next().unwrap_or(name) };
    readable(name).replace("[abi:cxx11]", "").replace("(anonymous namespace)::", "")
}

/// The class that a C++ typeinfo names so, as in `N4shop4CartE`. Gives `None` for text that does not demangle.
pub fn class_name(mangled: &str) -> Option<String> {
    // GCC marks the classes that are local to a file with a star.
    let name = readable(&format!("_ZTS{}", mangled.trim_start_matches('*')));
    Some(name.strip_prefix("typeinfo name for ")?.replace("(anonymous namespace)::", ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_source() {
        assert_eq!(class_name("N4shop4CartE").as_deref(), Some("shop::Cart"));
        assert_eq!(class_name("not a class"), None);
        assert_eq!(["_ZL5cache", "table.0", "stdin@GLIBC_2.2.5"].map(variable_name), ["cache", "table", "stdin"]);
    }
}
