//! `--listen`: metrics, a health check and profiles over HTTP.

mod address;
mod board;
mod exposition;
mod metrics;
mod pages;
mod server;

pub use address::Listen;
pub use board::{AgentState, Board};
pub use server::Server;
