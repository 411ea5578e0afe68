//! The graph of a process's heaps, and what holds each object and block.
//!
//! A [`Builder`] takes them in any order, and makes [`Nodes`]. A [`Search`] then charges each to one path of types from
//! a root, so that the sum below a step is what that step retains. [`Graph`] does both for a runtime that walks its own
//! heap. Nothing here does I/O or recurses.

mod addresses;
mod bits;
mod builder;
mod edges;
mod graph;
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
pub use graph::Graph;
pub use nodes::{Node, Nodes};
pub use paths::{Path, Root, Step};
pub use retention::{Description, Generation, Retention, Row, Tally, Type};
pub use search::{Search, TypeRole};
pub use shape::{Kind, Shape};
