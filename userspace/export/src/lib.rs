//! Sends profiles to the systems that store them, and serves metrics. `docs/guide/export.md` describes both.
//!
//! Both work on *windows*. A window is a recording of one process over one interval, whose live metrics sum to a
//! snapshot at its end.

mod encode;
mod labels;
mod listen;
mod push;
mod runtime;
mod settings;

pub use listen::{AgentCounters, Listen, Movement, Server, ServerState};
pub use push::{Counters, Log, Pusher, memory_of};
pub use settings::{DEFAULT_SPOOL_DIR, DEFAULT_SPOOL_SIZE, Destination, Headers, Protocol, PushSettings, Url};
