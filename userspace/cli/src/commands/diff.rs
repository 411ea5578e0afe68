//! `memsampler diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Args;
use memsampler_analysis::{Diff, ServiceView, is_count};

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
    let [before, after] = options.load_both(&args.before, &args.after)?;
    // The processes of two runs cannot be paired, so a service is compared as a whole.
    let service_after = ServiceView::of(&after, &query)?;
    let sum_before = ServiceView::of(&before, &query)?.map(|service| service.comparable());
    let sum_after = service_after.as_ref().map(ServiceView::comparable);
    let diff = Diff::new(sum_before.as_ref().unwrap_or(&before), sum_after.as_ref().unwrap_or(&after), &query)?;
    reporting::write_report(&format.diff_warnings(&diff), output, |style, output| {
        format.write_diff(&diff, style, output)
    })?;
    let blind_spot = |limit| service_after.as_ref()?.blind_spot(limit).map(|reason| format!("in AFTER, {reason}"));
    Ok(options.leak.status(|limit| diff.leak_check(limit).unless_missed(blind_spot(limit))))
}
