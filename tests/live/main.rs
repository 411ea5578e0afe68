//! The built memsampler against real processes with known answers. These need root.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod containers;
mod dotnet;
mod errors;
mod findings;
mod formats;
mod harmless;
mod ledger;
mod malloc;
mod mappings;
mod processes;
mod shim;
mod support;
