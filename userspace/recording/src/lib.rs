//! The `.msrec` file format, which `docs/reference/recording-format.md` describes.
//!
//! A [`Writer`] appends chunks, and [`Recording::read`] folds them into what the views need.

mod chunk;
mod container;
mod error;
mod footprint;
pub mod limits;
pub mod notes;
mod packed;
mod read;
pub mod schema;
mod shape;
mod size_limit;
mod tables;
pub mod window;
mod write;

pub use chunk::{Chunk, FORMAT_VERSION};
pub use container::{SIGNATURE, Writer};
pub use error::ReadError;
pub use read::{ProcessRecord, Recording};
pub use tables::Tables;
