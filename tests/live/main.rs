//! The built memsampler against real processes with known answers. These need root.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod agent;
mod containers;
mod dotnet;
mod errors;
mod export;
mod findings;
mod formats;
mod harmless;
mod heap;
mod html;
mod ledger;
mod malloc;
mod managed;
mod manual;
mod mappings;
mod nettrace;
mod pprof_labels;
mod processes;
mod queries;
mod shim;
mod shipping;
mod support;
mod symbols;
mod top;
