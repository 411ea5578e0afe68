//! `memsampler heap`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;

#[derive(Args)]
pub struct HeapArgs {}

pub fn run(_args: &HeapArgs) -> Result<ExitCode> {
    bail!("not built yet")
}
