//! The groups of options that several commands share.

pub mod live;
pub mod parsers;
pub mod scope;
pub mod symbols;
pub mod view;
