//! `memsampler agent`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;

#[derive(Args)]
pub struct AgentArgs {}

pub fn run(_args: &AgentArgs) -> Result<ExitCode> {
    bail!("not built yet")
}
