//! `memsampler diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Args;
use memsampler_analysis::{Diff, is_count};

use crate::options::view::ReportOptions;
use crate::reporting;
use crate::usage::UsageError;

#[derive(Args)]
pub struct DiffArgs {
    /// The earlier recording, heap snapshot, .nettrace or pprof file
    #[arg(value_name = "BEFORE")]
    before: PathBuf,
    /// The later one
    #[arg(value_name = "AFTER")]
    after: PathBuf,
    #[command(flatten)]
    options: ReportOptions,
}

pub fn run(args: &DiffArgs) -> Result<ExitCode> {
    let options = &args.options;
    let (format, output) = reporting::destination(options, &[&args.before, &args.after])?;
    if let Some(reason) = format.lack_of_diff() {
        bail!(UsageError(reason.into()));
    }
    ensure!(
        options.leak.fail_on_leak.is_none() || !options.view.metric.is_some_and(is_count),
        UsageError("--fail-on-leak takes a size, and this metric is a count; choose another --metric".into())
    );
    let query = options.query()?;
    let before = options.load(&args.before)?;
    let after = options.load(&args.after)?;
    let diff = Diff::new(&before, &after, &query)?;
    reporting::write_report(&format.diff_warnings(&diff), output, |style, output| {
        format.write_diff(&diff, style, output)
    })?;
    Ok(options.leak.status(|limit| diff.leak_check(limit)))
}
