//! `memsampler report`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use memsampler_recording::Recording;
use memsampler_views::View;

use crate::args::UsageError;
use crate::delivery::{deliver, destination, is_same_file};
use crate::input;
use crate::view_args::{ReportArgs, ReportOptions};

pub fn run(args: &ReportArgs) -> Result<ExitCode> {
    let options = &args.options;
    if let Some(path) = options.output.as_deref().filter(|path| path.extension().is_some_and(|end| end == "msrec")) {
        return save(args, path).map(|()| ExitCode::SUCCESS);
    }
    let (format, output) = destination(options, &[&args.recording])?;
    let query = options.query()?;
    let recording = open(&args.recording, options)?;
    let view = View::new(&recording, &query)?;
    deliver(&view.warnings(format), output, |style, output| format.write(&view, style, output))?;
    Ok(options.leak.status(|limit| view.verdict(limit)))
}

/// Saves whatever can be opened as a recording.
fn save(args: &ReportArgs, path: &Path) -> Result<()> {
    let usage = |message: &str| UsageError(message.into());
    ensure!(!is_same_file(path, &args.recording), usage("-o names the recording itself; give another path"));
    ensure!(
        !args.options.shapes_a_report(),
        usage("-o FILE.msrec saves the whole recording, and takes no option of a report; leave those out")
    );
    let recording = input::open(&args.recording, args.options.pid)?;
    let damage = recording.damage.iter().map(|damage| format!("the recording is read only in part: {damage}"));
    deliver(&damage.collect::<Vec<_>>(), Some(path), |_, output| recording.write_whole(output))
}

/// Reads a recording, and names its frames as the options ask.
pub fn open(path: &Path, options: &ReportOptions) -> Result<Recording> {
    let mut recording = input::open(path, options.pid)?;
    options.symbols.apply(&mut recording)?;
    Ok(recording)
}
