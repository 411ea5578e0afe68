//! The hook through which a runtime names native code that has no symbols.

use std::fs::File;

use memsampler_facts::Symbol;

/// A table that a runtime keeps of its functions inside a native file, and which even a stripped file has.
pub trait FunctionTable: Send + Sync {
    /// The function at an address of the file's own headers.
    fn symbol(&self, file: &File, address: u64) -> Option<Symbol>;
}

/// Looks for such a table. It is called once for each file in which an address has no symbol.
pub type FindFunctionTable = fn(&File) -> Option<Box<dyn FunctionTable>>;
