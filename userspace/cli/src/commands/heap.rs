//! `memsampler heap`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use memsampler_analysis::Query;
use memsampler_facts::units::{parse_size, size};
use memsampler_recording::schema::Metric;
use memsampler_recording::{Chunk, Recording, Writer};
use memsampler_render::Format;
use memsampler_session::snapshot::{Depth, ExplainOptions, HeapOptions, MAX_BUFFER, explain, take_heap_snapshot};
use memsampler_session::{Attachments, RundownPolicy, Sink};

use crate::console::ProgressLine;
use crate::options::parsers::format_parser;
use crate::output::{self, OutputFile};
use crate::signals::Interruption;
use crate::{console, oom, reporting};

#[derive(Args)]
pub struct HeapArgs {
    /// The process: its pid, or a name, systemd unit or container id that matches exactly one
    #[arg(short, long, value_name = "PID")]
    pid: String,
    /// Also keep the snapshot, for `memsampler diff` and `memsampler report`
    #[arg(short, long, value_name = "FILE.msrec")]
    output: Option<PathBuf>,
    /// Have .NET walk its own heap, which pauses the process, and adds generations and finalizable types
    #[arg(long)]
    exact: bool,
    /// The most memory that the runtime may take for the snapshot's events [default: follows the heap's size]
    #[arg(long, value_name = "SIZE", value_parser = parse_buffer, requires = "exact")]
    buffer: Option<u64>,
    /// Start at once, even if the process cannot spare that buffer
    #[arg(long, requires = "exact")]
    force: bool,
    /// The report's format [default: text]
    #[arg(short, long, value_name = "FORMAT", value_parser = format_parser())]
    format: Option<Format>,
}

/// Parses the buffer's size, which is at least 1 MiB because the runtime counts in whole megabytes.
fn parse_buffer(text: &str) -> Result<u64, String> {
    let bytes = Some(parse_size(text)?).filter(|bytes| (1 << 20..=MAX_BUFFER).contains(bytes));
    bytes.ok_or_else(|| format!("write a size from 1 MiB to {}", size(MAX_BUFFER)))
}

/// The recording stays in memory until it is whole, so that a failure leaves an older file alone.
struct Recorder {
    writer: Writer<Vec<u8>>,
    progress: ProgressLine,
}

impl Sink for Recorder {
    fn chunk(&mut self, chunk: Chunk) {
        if let Err(error) = self.writer.write(&chunk) {
            self.warning(&format!("part of the snapshot is lost: {error}"));
        }
    }

    fn warning(&mut self, message: &str) {
        console::say(&format!("warning: {message}"));
    }

    fn message(&mut self, message: &str) {
        console::say(message);
    }

    fn looking(&mut self, fraction: Option<f64>) {
        fraction.map_or_else(|| self.progress.clear(), |fraction| self.progress.show_look(fraction));
    }
}

pub fn run(args: &HeapArgs) -> Result<ExitCode> {
    output::check_recording_name(args.output.as_deref(), "add --format and redirect stdout")?;
    let format = args.format.unwrap_or(Format::Text);
    reporting::check_stdout(format)?;
    let process = Arc::new(memsampler_runtimes::detect::find_process(&args.pid)?);
    // The output is opened first, so that the process is not paused for a snapshot that could not be saved.
    let mut output = OutputFile::for_recording(args.output.as_deref(), args.format)?;
    let attachments = Arc::new(Attachments::default());
    let interruption = Interruption::watch(attachments.clone())?;

    let writer = Writer::new(Vec::new()).context("cannot compress the snapshot")?;
    let mut recorder = Recorder { writer, progress: ProgressLine::new(true) };
    let is_interrupted = || interruption.is_requested();
    oom::with_kill_check(&process, || {
        if args.exact {
            let options = HeapOptions { buffer: args.buffer, force: args.force };
            take_heap_snapshot(&process, options, &attachments, is_interrupted, &mut recorder)
        } else {
            let options = ExplainOptions { depth: Depth::LiveObjects, rundown: RundownPolicy::Off };
            explain(&process, options, &attachments, is_interrupted, &mut recorder)
        }
    })?;
    let bytes = &recorder.writer.output()[..];
    let saved = output.as_mut().map(|output| {
        let written = output.append(bytes).map(|()| output.saved_path());
        written.map_err(|error| output::write_error(&output.path, &error))
    });
    let recording = Recording::read(bytes)?;
    let has_objects = recording.processes.values().any(|record| !record.heap_snapshots.is_empty());
    let query = Query { metric: has_objects.then_some(Metric::GcLive), ..Query::default() };
    reporting::print_recording(&recording, &query, format)?;
    if let Some(path) = saved.transpose()?.flatten() {
        let path = path.display();
        console::say(&format!(
            "saved {path}; to see what grows, take another later: memsampler diff {path} LATER.msrec"
        ));
    }
    Ok(oom::status(recording.was_oom_killed()))
}
