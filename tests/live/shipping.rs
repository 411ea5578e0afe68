//! The packaging.
