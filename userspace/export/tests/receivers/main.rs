//! The crate on its own, against receivers on loopback. `tests/live/export.rs` has the real collector and Prometheus.

#![allow(clippy::unwrap_used)]

mod delivery;
mod grpc;
mod listen;
mod mock;
mod protocols;
mod rules;
mod secrets;
mod support;
