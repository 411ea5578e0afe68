//! `memsampler top`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;

#[derive(Args)]
pub struct TopArgs {}

pub fn run(_args: &TopArgs) -> Result<ExitCode> {
    bail!("not built yet")
}
