//! The readers of heaps against real programs, which tell their own figures. These need root.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod allocators;
mod dotnet;
mod go;
mod jvm;
mod native;
mod other_allocators;
mod python;
mod support;
mod v8;
