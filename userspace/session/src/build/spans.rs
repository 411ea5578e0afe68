//! The spans and events that a program marks with the span library.

mod history;
mod labels;
mod reservoir;
pub(super) mod state;
mod store;
