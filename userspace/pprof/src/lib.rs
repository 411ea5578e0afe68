//! pprof's `profile.proto`, in both directions. A [`Builder`] makes a profile from a recording's tables, and [`import`]
//! makes a recording from a profile.

mod builder;
mod decode;
mod error;
mod import;
mod metadata;
mod metrics;
pub mod proto;
mod sample_type;
mod size_limit;
mod stacks;
#[cfg(test)]
mod tests;

pub use builder::{Builder, TextFormat};
pub use decode::{decode, is_from_another_tool, may_be_pprof};
pub use error::Error;
pub use import::{FORMAT, import};
