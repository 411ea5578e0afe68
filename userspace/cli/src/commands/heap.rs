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
use memsampler_session::snapshot::{HeapOptions, MAX_BUFFER};
use memsampler_session::{Attachments, Sink};

use crate::options::parsers::format_parser;
use crate::output::{self, OutputFile};
use crate::signals::Interruption;
use crate::{console, oom, reporting};

#[derive(Args)]
pub struct HeapArgs {
    /// The process: its pid, or a name or container id that matches exactly one
    #[arg(short, long, value_name = "PID")]
    pid: String,
    /// Also keep the snapshot, for `memsampler diff` and `memsampler report`
    #[arg(short, long, value_name = "FILE.msrec")]
    output: Option<PathBuf>,
    /// The most memory that the runtime may take for the snapshot's events [default: follows the heap's size]
    #[arg(long, value_name = "SIZE", value_parser = parse_buffer)]
    buffer: Option<u64>,
    /// Start at once, even if the process cannot spare that buffer
    #[arg(long)]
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
struct Recorder(Writer<Vec<u8>>);

impl Sink for Recorder {
    fn chunk(&mut self, chunk: Chunk) {
        if let Err(error) = self.0.write(&chunk) {
            self.warning(&format!("part of the snapshot is lost: {error}"));
        }
    }

    fn warning(&mut self, message: &str) {
        console::say(&format!("warning: {message}"));
    }

    fn message(&mut self, message: &str) {
        console::say(message);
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

    let mut recorder = Recorder(Writer::new(Vec::new()).context("cannot compress the snapshot")?);
    let options = HeapOptions { buffer: args.buffer, force: args.force };
    oom::with_kill_check(&process, || {
        memsampler_session::snapshot::take_heap_snapshot(
            &process,
            options,
            &attachments,
            || interruption.is_requested(),
            &mut recorder,
        )
    })?;
    let bytes = &recorder.0.output()[..];
    let saved = output.as_mut().map(|output| {
        let written = output.append(bytes).map(|()| output.saved_path());
        written.map_err(|error| output::write_error(&output.path, &error))
    });
    let query = Query { metric: Some(Metric::GcLive), ..Query::default() };
    let recording = Recording::read(bytes)?;
    reporting::print_recording(&recording, &query, format)?;
    if let Some(path) = saved.transpose()?.flatten() {
        let path = path.display();
        console::say(&format!(
            "saved {path}; to see what grows, take another later: memsampler diff {path} LATER.msrec"
        ));
    }
    Ok(oom::status(recording.was_oom_killed()))
}
