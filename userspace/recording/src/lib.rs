//! The `.msrec` file format, which `docs/recording-format.md` describes.
//!
//! A [`Writer`] appends chunks, and [`Recording::read`] folds them into what the views need.

mod budget;
mod chunk;
mod container;
pub mod limits;
pub mod notes;
mod read;
pub mod schema;
mod shape;
mod tables;
pub mod window;
mod write;

pub use chunk::Chunk;
pub use container::{FORMAT_VERSION, ReadError, SIGNATURE, Writer};
pub use read::{ProcessRecord, Recording};
pub use tables::Tables;
