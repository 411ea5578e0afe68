//! `memsampler explain`.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use memsampler_analysis::Query;
use memsampler_process::{Core, Service};
use memsampler_recording::{Chunk, Recording};
use memsampler_render::Format;
use memsampler_session::snapshot::{Depth, ExplainOptions, explain_core, explain_service};
use memsampler_session::{Attachments, Sink};

use crate::console::ProgressLine;
use crate::options::live::Rundown;
use crate::options::parsers::format_parser;
use crate::options::scope::ScopeArgs;
use crate::signals::Interruption;
use crate::subject::Subject;
use crate::{console, oom, reporting};

#[derive(Args)]
pub struct ExplainArgs {
    /// The process, with its descendants: a pid, a name, a systemd unit or a container id
    #[arg(short, long, value_name = "PID", required_unless_present_any = ["core", "cgroup"])]
    pub pid: Option<String>,
    #[command(flatten)]
    pub scope: ScopeArgs,
    /// Read this core file instead, which needs no root: the kernel's, gcore's or .NET's createdump's
    #[arg(long, value_name = "FILE", conflicts_with_all = ["pid", "cgroup", "no_children"])]
    pub core: Option<PathBuf>,
    /// The folder under which the core's program and libraries are, by their paths or by their names [default: /]
    #[arg(long, value_name = "DIR", conflicts_with_all = ["pid", "cgroup"])]
    pub sysroot: Option<PathBuf>,
    /// The report's format [default: text]
    #[arg(short, long, value_name = "FORMAT", value_parser = format_parser())]
    pub format: Option<Format>,
    /// Whether to ask .NET for method names if its finalizer thread is stuck
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    pub rundown: Rundown,
    /// Keep to the ledger, and do not look at what the heaps hold
    #[arg(long)]
    pub quick: bool,
}

/// A look that takes longer than this is preceded by the ledger.
const PATIENCE: Duration = Duration::from_secs(1);

struct SnapshotSink {
    recording: Recording,
    progress: ProgressLine,
    /// When to show the ledger to a user who is waiting at a terminal.
    ledger_due: Option<Instant>,
}

impl Sink for SnapshotSink {
    fn chunk(&mut self, chunk: Chunk) {
        self.recording.add(chunk).unwrap_or_else(|error| self.warning(error));
    }

    fn warning(&mut self, message: &str) {
        console::say(&format!("warning: {message}"));
    }

    fn looking(&mut self, fraction: Option<f64>) {
        let Some(fraction) = fraction else { return self.progress.clear() };
        if self.ledger_due.take_if(|due| *due <= Instant::now()).is_some()
            && let Ok(subject) = Subject::new(&self.recording, &Query::default())
            && let Ok(ledger) = subject.ledger_text(console::stdout_style())
        {
            let _ = writeln!(std::io::stdout(), "{ledger}");
        }
        if self.ledger_due.is_none() {
            self.progress.show_look(fraction);
        }
    }
}

pub fn run(args: &ExplainArgs) -> Result<ExitCode> {
    let format = args.format.unwrap_or(Format::Text);
    reporting::check_stdout(format)?;
    let is_watched = format == Format::Text && std::io::stdout().is_terminal();
    let ledger_due = is_watched.then(|| Instant::now() + PATIENCE);
    let mut snapshot = SnapshotSink { recording: Recording::default(), progress: ProgressLine::new(true), ledger_due };
    let depth = if args.quick { Depth::Ledger } else { Depth::Contents };
    if let Some(path) = &args.core {
        read_core(path, args.sysroot.as_deref(), depth, &mut snapshot)?;
    } else if let Some(service) = args.scope.find(args.pid.as_deref())? {
        read_service(&service, ExplainOptions { depth, rundown: args.rundown.into() }, &mut snapshot)?;
    }
    reporting::print_recording(&snapshot.recording, &Query::default(), format)?;
    Ok(oom::status(snapshot.recording.was_oom_killed()))
}

fn read_service(service: &Service, options: ExplainOptions, snapshot: &mut SnapshotSink) -> Result<()> {
    let attachments = Arc::new(Attachments::default());
    let interruption = Interruption::watch(attachments.clone())?;
    oom::with_kill_check(&service.main, || {
        explain_service(service, options, &attachments, || interruption.is_requested(), snapshot)
    })
}

fn read_core(path: &Path, sysroot: Option<&Path>, depth: Depth, snapshot: &mut SnapshotSink) -> Result<()> {
    let core = Core::open(path, sysroot).with_context(|| format!("cannot read {}", path.display()))?;
    let interruption = Interruption::watch(Arc::default())?;
    explain_core(&core, depth, || interruption.is_requested(), snapshot);
    Ok(())
}
