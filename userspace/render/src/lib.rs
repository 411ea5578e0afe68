//! Writes an analysis as text, JSON, HTML, a flame graph or another profiler's format.
//!
//! This crate only lays out and encodes. Whatever takes a threshold or a judgement is in `memsampler_analysis`.

mod folded;
mod format;
mod html;
mod jfr;
mod json;
mod outline;
mod pprof;
mod speedscope;
mod style;
mod svg;
mod text;
mod tree;

pub use format::Format;
pub use outline::outline;
pub use pprof::SPELLING as PPROF_SPELLING;
pub use style::Style;
pub use text::{ledger_text, service_ledger_text};
