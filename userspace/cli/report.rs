//! `memsampler report`, and the report that ends every other command.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use memsampler_recording::Recording;
use memsampler_views::{Format, Query, View};

use crate::args::UsageError;
use crate::output::{self, OutputFile};
use crate::view_args::ReportArgs;
use crate::{console, input};

pub fn run(args: &ReportArgs) -> Result<ExitCode> {
    let options = &args.options;
    let output = options.output.as_deref().filter(|path| *path != Path::new("-"));
    let format = options.view.format.map_or_else(|| output.map_or(Ok(Format::Text), format_of), Ok)?;
    match output {
        Some(path) => ensure!(
            !is_same_file(path, &args.recording),
            UsageError("-o names the recording itself; give another path".into())
        ),
        None => check_stdout(format)?,
    }
    let query = options.query()?;
    let mut recording = input::open(&args.recording)?;
    options.symbols.apply(&mut recording)?;
    write(&recording, &query, format, output).map(|()| ExitCode::SUCCESS)
}

fn format_of(path: &Path) -> Result<Format, UsageError> {
    let plain = path.extension().is_none().then_some(Format::Text);
    Format::of_file(&path.to_string_lossy()).or(plain).ok_or_else(|| {
        let names = Format::ALL.map(|(_, name, _)| name).join(", ");
        UsageError(format!("no format goes with the ending of {}; add --format with one of {names}", path.display()))
    })
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some() && identity(one) == identity(other)
}

/// Fails if `format` cannot go to stdout.
pub fn check_stdout(format: Format) -> Result<()> {
    ensure!(
        format != Format::Pprof || !io::stdout().is_terminal(),
        UsageError("pprof is binary; send it to a file".into())
    );
    Ok(())
}

/// Writes a report to `path`, or to stdout.
pub fn write(recording: &Recording, query: &Query, format: Format, path: Option<&Path>) -> Result<()> {
    let view = View::new(recording, query)?;
    view.warnings(format).iter().for_each(|warning| console::say(&format!("warning: {warning}")));
    let write_to = |output: &mut dyn Write, style| {
        let mut buffered = BufWriter::new(output);
        format.write(&view, style, &mut buffered).and_then(|()| buffered.flush())
    };
    match path {
        Some(path) => {
            let written = OutputFile::open(path)?.started().and_then(|mut file| write_to(&mut file, console::PLAIN));
            written.map_err(|error| output::write_error(path, &error))
        }
        None => match write_to(&mut io::stdout().lock(), console::stdout_style()) {
            // The reader, such as `head`, has had enough.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write the report to stdout"),
        },
    }
}
