//! `memsampler top`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Error, Result, ensure};
use clap::Args;
use memsampler_recording::{Chunk, Writer};
use memsampler_render::Format;
use memsampler_session::Sink;
use memsampler_top::{Look, Terminal, Top};

use crate::options::live::LiveArgs;
use crate::options::scope::ScopeArgs;
use crate::options::view::FilterArgs;
use crate::output::{self, OutputFile};
use crate::target::Target;
use crate::usage::UsageError;
use crate::{console, reporting};

#[derive(Args)]
#[command(mut_arg("program", |program| program.hide(true)), override_usage = "sudo memsampler top --pid PID [OPTIONS]")]
pub struct TopArgs {
    #[command(flatten)]
    live: LiveArgs,
    #[command(flatten)]
    scope: ScopeArgs,
    /// Also keep the whole recording, for `memsampler report`
    #[arg(short, long, value_name = "FILE.msrec")]
    output: Option<PathBuf>,
    /// Also sample CPU stacks
    #[arg(long)]
    cpu: bool,
    /// Do not look at what the heaps hold
    #[arg(long)]
    no_contents: bool,
    #[command(flatten)]
    filter: FilterArgs,
}

struct TopSink {
    top: Top,
    /// Until the attach is done the terminal is left as it is, with its lines of warnings and errors.
    is_on_screen: bool,
    /// Its bytes go to `output` with each chunk, so that a failed attach leaves an older recording alone.
    writer: Writer<Vec<u8>>,
    output: Option<OutputFile>,
    failure: Option<Error>,
}

impl TopSink {
    fn store(&mut self, chunk: &Chunk) -> Result<()> {
        let Some(output) = self.output.as_mut().filter(|_| self.failure.is_none()) else { return Ok(()) };
        let written = self.writer.write(chunk).and_then(|()| output.append(&std::mem::take(self.writer.output())));
        written.map_err(|error| output::write_error(&output.path, &error))
    }
}

impl Sink for TopSink {
    fn chunk(&mut self, chunk: Chunk) {
        if let Err(failure) = self.store(&chunk) {
            self.warning(&format!("{failure}, or press s to save it elsewhere"));
            self.failure = Some(failure);
        }
        self.top.add(chunk);
    }

    fn warning(&mut self, message: &str) {
        self.top.warn(message);
        if !self.is_on_screen {
            console::say(&format!("warning: {message}"));
        }
    }
}

fn save(path: &Path, recording: &[u8]) -> Result<(), String> {
    if output::is_report_name(path) {
        return Err("this saves a recording, which ends in .msrec; `memsampler report` makes the other formats".into());
    }
    let written = OutputFile::create(path).and_then(|mut output| output.append(recording));
    written.map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => format!("{} exists, and is left as it is; give another name", path.display()),
        _ => format!("cannot write {}: {error}; give another path", path.display()),
    })
}

/// Checks the arguments and opens the recording's file. The file is opened before the test for a terminal, since `-o -`
/// moves the view to stderr.
fn open_output(args: &TopArgs) -> Result<Option<OutputFile>> {
    let usage = |message: &str| UsageError(message.to_owned());
    ensure!(
        args.live.program.is_empty(),
        usage("top needs the terminal to itself; start the command elsewhere and give --pid, or leave out `top`")
    );
    let pid = args.live.pid.as_ref().map(|pid| format!("--pid {pid}"));
    let cgroup = args.scope.cgroup.as_ref().map(|path| format!("--cgroup {}", path.display()));
    let target = pid.or(cgroup).ok_or_else(|| usage("say what to watch: --pid PID, or --cgroup PATH"))?;
    output::check_recording_name(args.output.as_deref(), "run `memsampler report` on the recording")?;
    let output = OutputFile::for_recording(args.output.as_deref(), None)?;
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal() && console::supports_escapes(),
        UsageError(format!(
            "top needs a terminal on stdin and stdout, and a TERM that is not dumb (over ssh, add -t); \
             for the same as a report: sudo memsampler {target} --duration 30s"
        ))
    );
    Ok(output)
}

pub fn run(args: &TopArgs) -> Result<ExitCode> {
    let output = open_output(args)?;
    let query = args.filter.query(None)?;
    let mut target = Target::open(&args.live, &args.scope)?;
    let writer = Writer::new(Vec::new()).context("cannot compress the recording")?;
    let mut options = args.live.options();
    options.follow.cpu = args.cpu;
    options.contents = !args.no_contents;
    options.skips_last_look = true;

    let terminal = Terminal::guarded();
    target.interruption.set_terminal(terminal.clone());
    let look = Look { color: console::wants_color(), unicode: console::supports_unicode() };
    let top = Top::start(terminal.clone(), look, query.clone(), save).context("cannot start the live view")?;
    let mut sink = TopSink { top, is_on_screen: false, output, writer, failure: None };
    console::say(&format!("attaching to pid {}...", target.process.pid()));
    let followed = target.follow(&options, args.live.duration, &mut sink, |sink, _, _| {
        if !std::mem::replace(&mut sink.is_on_screen, true) {
            terminal.open();
        }
        sink.top.is_wanted()
    });
    let outcome = sink.top.finish();
    followed?;

    let outcome = outcome.context("the live view has failed; `memsampler --pid PID` records without it")?;
    // After a hang-up there is no terminal to show the report on.
    if io::stdout().is_terminal() {
        reporting::print_recording(&outcome.recording, &query, Format::Text)?;
    }
    let kept = sink.output.as_ref().and_then(OutputFile::saved_path).filter(|_| sink.failure.is_none());
    for path in outcome.saved.into_iter().chain(kept.map(|path| path.display().to_string())) {
        console::say(&format!("saved {path}; for other views: memsampler report {path} --help"));
    }
    sink.failure.map_or_else(|| target.exit_status(), Err)
}
