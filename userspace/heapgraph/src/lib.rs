//! The graph of a managed heap, and what holds each object.
//!
//! A [`Graph`] takes objects as a runtime walks them. [`Graph::retention`] then charges each object to one path of types
//! from a root, so that the sum below a step is what that step retains. Nothing here does I/O or recurses.

mod addresses;
mod bits;
mod builder;
mod edges;
mod graph;
mod index;
mod nodes;
mod paths;
mod retention;
mod search;
mod shape;
pub mod sink;

pub use addresses::Cursor;
pub use bits::{AddressFilter, Bits};
pub use builder::Builder;
pub use edges::Edge;
pub use graph::{Graph, Root};
pub use nodes::{Node, Nodes};
pub use paths::{Path, Step};
pub use retention::{Description, Generation, Retention, Row, Tally, Type};
pub use search::{Search, TypeRole};
pub use shape::{Kind, Shape};
