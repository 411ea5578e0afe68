//! `memsampler completions` and `memsampler man`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;

#[derive(Args)]
pub struct CompletionArgs {}

pub fn completions(_args: &CompletionArgs) -> Result<ExitCode> {
    bail!("not built yet")
}

pub fn man() -> Result<ExitCode> {
    bail!("not built yet")
}
