//! `memsampler report`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;

use crate::input;
use crate::options::view::ReportOptions;
use crate::output::is_same_file;
use crate::reporting::{destination, write_report};
use crate::subject::Subject;
use crate::usage::UsageError;

#[derive(Args)]
pub struct ReportArgs {
    /// The recording, an agent's folder, or a .nettrace or pprof file
    #[arg(value_name = "FILE.msrec")]
    pub recording: PathBuf,
    #[command(flatten)]
    pub options: ReportOptions,
}

pub fn run(args: &ReportArgs) -> Result<ExitCode> {
    let options = &args.options;
    if let Some(path) = options.output.as_deref().filter(|path| path.extension().is_some_and(|end| end == "msrec")) {
        return save(args, path).map(|()| ExitCode::SUCCESS);
    }
    let (format, output) = destination(options, &[&args.recording])?;
    let query = options.query()?;
    let recording = options.load(&args.recording)?;
    let subject = Subject::new(&recording, &query)?;
    write_report(&subject.warnings(format)?, output, |style, output| subject.write(format, style, output))?;
    options.leak.check(&subject)
}

/// Saves whatever can be opened as a recording.
fn save(args: &ReportArgs, path: &Path) -> Result<()> {
    let usage = |message: &str| UsageError(message.into());
    ensure!(!is_same_file(path, &args.recording), usage("-o names the recording itself; give another path"));
    ensure!(
        !args.options.has_report_options(),
        usage("-o FILE.msrec saves the whole recording, and takes no option of a report; leave those out")
    );
    let recording = input::open(&args.recording, args.options.pid)?;
    let damage = recording.damage.iter().map(|damage| format!("the recording is read only in part: {damage}"));
    write_report(&damage.collect::<Vec<_>>(), Some(path), |_, output| recording.write_whole(output))
}
