//! `memsampler explain`.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use memsampler_analysis::Query;
use memsampler_recording::{Chunk, Recording};
use memsampler_render::Format;
use memsampler_session::{Attachments, Sink};

use crate::options::live::Rundown;
use crate::options::parsers::format_parser;
use crate::signals::Interruption;
use crate::{console, oom, reporting};

#[derive(Args)]
pub struct ExplainArgs {
    /// The process: its pid, or a name or container id that matches exactly one
    #[arg(short, long, value_name = "PID")]
    pub pid: String,
    /// The report's format [default: text]
    #[arg(short, long, value_name = "FORMAT", value_parser = format_parser())]
    pub format: Option<Format>,
    /// Whether to ask .NET for method names if its finalizer thread is stuck
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    pub rundown: Rundown,
}

struct SnapshotSink(Recording);

impl Sink for SnapshotSink {
    fn chunk(&mut self, chunk: Chunk) {
        self.0.add(chunk).unwrap_or_else(|error| self.warning(error));
    }

    fn warning(&mut self, message: &str) {
        console::say(&format!("warning: {message}"));
    }
}

pub fn run(args: &ExplainArgs) -> Result<ExitCode> {
    let format = args.format.unwrap_or(Format::Text);
    reporting::check_stdout(format)?;
    let process = Arc::new(memsampler_runtimes::detect::find_process(&args.pid)?);
    let attachments = Arc::new(Attachments::default());
    let interruption = Interruption::watch(attachments.clone())?;
    let mut snapshot = SnapshotSink(Recording::default());
    let is_interrupted = || interruption.is_requested();
    oom::with_kill_check(&process, || {
        memsampler_session::snapshot::explain(
            &process,
            args.rundown.into(),
            &attachments,
            is_interrupted,
            &mut snapshot,
        )
    })?;
    reporting::print_recording(&snapshot.0, &Query::default(), format)?;
    Ok(oom::status(snapshot.0.was_oom_killed()))
}
