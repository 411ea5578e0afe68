//! `--listen`: metrics, a health check and profiles over HTTP.

mod address;
mod exposition;
mod metrics;
mod overview;
mod pages;
mod server;
mod state;

pub use address::Listen;
pub use server::Server;
pub use state::{AgentCounters, Movement, ServerState};
