//! The options that name frames in stripped libraries.

use anyhow::Result;
use clap::Args;
use memsampler_recording::Recording;

#[derive(Args)]
pub struct SymbolArgs {}

impl SymbolArgs {
    pub fn apply(&self, _recording: &mut Recording) -> Result<()> {
        Ok(())
    }
}
