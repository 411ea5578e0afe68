//! Runs the stages against live processes. One process is a fleet of one.
//!
//! `attach` puts the hooks on, `ingest` turns what they see into inputs, and `build` folds the inputs into a recording.
//! All that flows back from `build` to the target is a `Request`. `fleet` drives the three for each of its members.
//!
//! The ring, the budget, the runtime's streams and the census each have a thread of their own. A sink that blocks
//! therefore costs events, which are counted, and never costs the target anything.

mod aiming;
mod attach;
mod build;
mod fleet;
mod footprint;
mod holder_watch;
mod ingest;
mod multiplexer;
mod options;
mod own_heap;
mod pace;
mod request;
mod side_job;
mod sink;
pub mod snapshot;
mod turns;

pub use attach::attachment::Attachments;
pub use build::import::import_trace;
pub use build::pipeline::progress::Progress;
pub use fleet::Fleet;
pub use fleet::descendants::{Descendants, Unseen};
pub use fleet::session::Session;
pub use memsampler_capture::{FollowOptions, MallocMode};
pub use memsampler_runtimes::RundownPolicy;
pub use options::Options;
pub use sink::{FleetSink, MemberId, Sink, TracedCall};
