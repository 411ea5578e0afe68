//! Reads the garbage collector's state from its memory. The structures are declared in `src/coreclr/gc` of
//! dotnet/runtime, mostly in `gcpriv.h`.

pub(super) mod generations;
pub(super) mod handles;
pub(super) mod history;
pub(super) mod reservation;
pub(super) mod tables;
