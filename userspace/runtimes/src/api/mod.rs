//! What a runtime's folder provides, and what it is given.

pub mod advice;
pub mod descriptor;
