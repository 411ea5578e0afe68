//! Starts the agent's threads.

use std::thread::JoinHandle;

use anyhow::{Context, Result};

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    std::thread::Builder::new().name(name.into()).spawn(work).context("cannot start a thread")
}
