//! Reads the runtime's descriptions of assemblies, types and code from its memory.
//!
//! The structures are declared in `src/coreclr/vm` of dotnet/runtime. Those that hold locks have other offsets in each
//! version, on each processor and with each C library. So their fields are found by what they point to, in the one
//! module whose contents are known: `System.Private.CoreLib`.

pub(super) mod assemblies;
pub(super) mod binary;
pub(super) mod code_ranges;
pub(super) mod compiled;
pub(super) mod debug_info;
mod emitted;
mod functions;
pub(super) mod gc_info;
pub(super) mod globals;
pub(super) mod image;
mod loaded_types;
pub(super) mod loader_heaps;
pub(super) mod metadata;
pub(super) mod method_table;
pub(super) mod methods;
pub(super) mod modules;
mod native_format;
pub(super) mod precompiled;
pub(super) mod references;
mod signature;
pub(super) mod statics;
pub(super) mod threads;
pub(super) mod type_names;
pub(super) mod words;
