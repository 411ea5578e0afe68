//! Names for code that a runtime has compiled, which come from the runtime's events or from files that list its code.

mod listed;
mod methods;
mod precompiled;
pub(crate) mod process_code;
mod reused;
