//! The program or library that holds the interpreter, and the few variables that even a stripped one exports.

use memsampler_facts::AddrRange;
use memsampler_process::{Mapping, TargetView};

use crate::api::elf::Elf;
use crate::api::words::writable_data;

pub(super) const TITLE: &str = "Python";
pub(super) const LIBRARY_PREFIX: &str = "libpython";

#[derive(Clone)]
pub(super) struct Image {
    /// Its variables.
    pub data: Vec<AddrRange>,
    /// The number after `3.`. Releases before 3.11 do not export it, and count as 3.10, whose objects they share.
    pub minor: u8,
    /// `_PyRuntime`.
    pub runtime: u64,
    /// `PyType_Type`.
    pub type_type: u64,
    pub module_type: u64,
    pub dict_type: u64,
    pub string_type: u64,
    pub code_type: u64,
    pub frame_type: u64,
    pub bytearray_type: u64,
    /// Those of sets and frozen sets.
    pub set_types: Vec<u64>,
    /// Those of weak references and proxies.
    pub weak_types: Vec<u64>,
}

impl Image {
    /// `None` unless the executable mapping `code` is of CPython 3.7 or later.
    pub fn open(target: &TargetView<'_>, code: &Mapping) -> Option<Self> {
        let binary = Elf::open(target.files, code)?;
        // A program that embeds the library may export its own copies of some variables, but not the functions.
        binary.address_of("Py_Initialize")?;
        let all_of = |names: &[&str]| names.iter().filter_map(|name| binary.address_of(name)).collect();
        Some(Self {
            data: writable_data(target, code),
            minor: binary.constant("Py_Version", 4).map_or(10, |bytes| bytes[2]),
            runtime: binary.address_of("_PyRuntime")?,
            type_type: binary.address_of("PyType_Type")?,
            module_type: binary.address_of("PyModule_Type")?,
            dict_type: binary.address_of("PyDict_Type")?,
            string_type: binary.address_of("PyUnicode_Type")?,
            code_type: binary.address_of("PyCode_Type")?,
            frame_type: binary.address_of("PyFrame_Type")?,
            bytearray_type: binary.address_of("PyByteArray_Type")?,
            set_types: all_of(&["PySet_Type", "PyFrozenSet_Type"]),
            weak_types: all_of(&["_PyWeakref_RefType", "_PyWeakref_ProxyType", "_PyWeakref_CallableProxyType"]),
        })
    }
}
