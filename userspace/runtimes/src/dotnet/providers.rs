//! The runtime's own provider of events, which most sessions listen to.

pub(super) const RUNTIME_PROVIDER: &str = "Microsoft-Windows-DotNETRuntime";
pub(super) const GC_KEYWORD: u64 = 0x1;
