//! `memsampler diff`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;

#[derive(Args)]
pub struct DiffArgs {}

pub fn run(_args: &DiffArgs) -> Result<ExitCode> {
    bail!("not built yet")
}
