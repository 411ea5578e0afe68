//! The built memsampler against real processes with known answers. These need root.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod agent;
mod allocators;
mod containers;
mod contents;
mod cores;
mod dotnet;
mod errors;
mod export;
mod faults;
mod findings;
mod formats;
mod harmless;
mod heap;
mod html;
mod jfr;
mod jvm;
mod ledger;
mod malloc;
mod managed;
mod manual;
mod mappings;
mod nettrace;
mod pprof_labels;
mod processes;
mod queries;
mod remedies;
mod runtimes;
mod shim;
mod shipping;
mod spans;
mod support;
mod symbols;
mod top;
mod untrusted;
mod whole_host;
