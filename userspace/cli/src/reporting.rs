//! Where a report goes, and in which format.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use memsampler_analysis::Query;
use memsampler_process::fd_path;
use memsampler_recording::Recording;
use memsampler_render::{Format, Style};

use crate::console;
use crate::options::view::ReportOptions;
use crate::output::{self, OutputFile, is_same_file};
use crate::subject::Subject;
use crate::usage::UsageError;

/// Returns the report's format, and its file unless it goes to stdout. It fails if that file is one of `inputs`.
pub fn destination<'a>(options: &'a ReportOptions, inputs: &[&Path]) -> Result<(Format, Option<&'a Path>)> {
    let output = options.output.as_deref().filter(|path| *path != Path::new("-"));
    let format = options.view.format.map_or_else(|| output.map_or(Ok(Format::Text), format_of), Ok)?;
    ensure!(
        format == Format::Pprof || !options.infrastructure_labels,
        UsageError("--infrastructure-labels is for pprof output; add --format pprof, or leave it out".into())
    );
    let Some(path) = output else {
        check_stdout(format)?;
        return Ok((format, None));
    };
    let names = |what: &str| UsageError(format!("-o names {what} itself; give another path"));
    ensure!(!inputs.iter().any(|input| is_same_file(path, input)), names("the recording"));
    ensure!(!options.filter.suppressions.iter().any(|file| is_same_file(path, file)), names("the suppressions file"));
    Ok((format, output))
}

fn format_of(path: &Path) -> Result<Format, UsageError> {
    let plain = path.extension().is_none().then_some(Format::Text);
    Format::of_file(&path.to_string_lossy()).or(plain).ok_or_else(|| {
        let names = Format::ALL.map(|(_, name, _)| name).join(", ");
        UsageError(format!("no format goes with the ending of {}; add --format with one of {names}", path.display()))
    })
}

/// Fails if `format` cannot go to stdout.
pub fn check_stdout(format: Format) -> Result<()> {
    let name = match format {
        Format::Pprof => "pprof",
        Format::Jfr => "JFR",
        _ => return Ok(()),
    };
    ensure!(!io::stdout().is_terminal(), UsageError(format!("{name} is binary; send it to a file")));
    Ok(())
}

/// Writes the report of a live run to stdout.
pub fn print_recording(recording: &Recording, query: &Query, format: Format) -> Result<()> {
    print_subject(&Subject::new(recording, query)?, format)
}

/// The same for a recording that has been analysed.
pub fn print_subject(subject: &Subject<'_>, format: Format) -> Result<()> {
    let mut warnings = subject.warnings(format)?;
    // The recorder's own warnings were printed as they arose.
    let printed = subject.recorded_warnings()?;
    warnings.retain(|warning| !printed.contains(warning));
    write_report(&warnings, None, |style, output| subject.write(format, style, output))
}

/// Prints the warnings, and then calls `write` with the file at `path`, or with stdout.
pub fn write_report(
    warnings: &[String],
    path: Option<&Path>,
    write: impl Fn(Style, &mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    for warning in warnings {
        console::say(&format!("warning: {warning}"));
    }
    let write_to = |output: &mut dyn Write, style| {
        let mut buffered = BufWriter::with_capacity(1 << 16, output);
        write(style, &mut buffered).and_then(|()| buffered.flush())
    };
    // A broken pipe on stdout is no error, since a reader such as `head` may exit early.
    let is_closed_stdout = |error: &io::Error| {
        error.kind() == io::ErrorKind::BrokenPipe && path.is_none_or(|path| is_same_file(path, &fd_path(&io::stdout())))
    };
    let written = match path {
        Some(path) => OutputFile::open(path)?.write_with(|file| write_to(file, console::PLAIN)),
        None => write_to(&mut io::stdout().lock(), console::stdout_style()),
    };
    match (written, path) {
        (Err(error), _) if is_closed_stdout(&error) => Ok(()),
        (written, Some(path)) => written.map_err(|error| output::write_error(path, &error)),
        (written, None) => written.context("cannot write the report to stdout"),
    }
}
