//! The built memsampler against real processes with known answers. These need root.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod containers;
mod dotnet;
mod errors;
mod findings;
mod formats;
mod harmless;
mod heap;
mod html;
mod ledger;
mod malloc;
mod manual;
mod mappings;
mod processes;
mod queries;
mod shim;
mod support;
mod symbols;
mod top;
