//! The graph of a managed heap, and what holds each object.
//!
//! A [`Graph`] takes objects as a runtime walks them. [`Graph::retention`] then charges each object to one path of types
//! from a root, so that the sum below a step is what that step retains. Nothing here does I/O or recurses.

mod graph;
mod index;
mod paths;
mod retention;
pub mod sink;

pub use graph::{Graph, Root};
pub use paths::{Path, Step};
pub use retention::{Description, Generation, Retention, Row, Tally, Type};
