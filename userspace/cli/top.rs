//! `memsampler top`.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Error, Result, ensure};
use clap::Args;
use memsampler_recording::{Chunk, Writer};
use memsampler_session::Sink;
use memsampler_top::{Look, Terminal, Top};
use memsampler_views::Format;

use crate::args::UsageError;
use crate::live::{LiveArgs, Target};
use crate::output::{self, OutputFile};
use crate::view_args::FilterArgs;
use crate::{console, delivery};

#[derive(Args)]
#[command(mut_arg("program", |program| program.hide(true)), override_usage = "sudo memsampler top --pid PID [OPTIONS]")]
pub struct TopArgs {
    #[command(flatten)]
    live: LiveArgs,
    /// Also keep the whole recording, for `memsampler report`
    #[arg(short, long, value_name = "FILE.msrec")]
    output: Option<PathBuf>,
    /// Also sample CPU stacks
    #[arg(long)]
    cpu: bool,
    #[command(flatten)]
    filter: FilterArgs,
}

struct Watcher {
    top: Top,
    /// Until the attach is done the terminal is left as it is, with its lines of warnings and errors.
    is_on_screen: bool,
    /// Made with the first chunk, so that a failed attach leaves an older recording alone.
    writer: Option<Writer<File>>,
    /// After `writer`, since a FIFO's end waits for every copy of the file to be closed.
    output: Option<OutputFile>,
    failure: Option<Error>,
}

impl Watcher {
    fn keep(&mut self, chunk: &Chunk) -> Result<()> {
        let Some(output) = self.output.as_mut().filter(|_| self.failure.is_none()) else { return Ok(()) };
        let written = match &mut self.writer {
            Some(writer) => writer.write(chunk),
            None => (output.started().and_then(File::try_clone).and_then(Writer::new))
                .and_then(|writer| self.writer.insert(writer).write(chunk)),
        };
        written.map_err(|error| output::write_error(&output.path, &error))
    }
}

impl Sink for Watcher {
    fn chunk(&mut self, chunk: Chunk) {
        if let Err(failure) = self.keep(&chunk) {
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
    if output::is_a_reports_name(path) {
        return Err("this saves a recording, which ends in .msrec; `memsampler report` makes the other formats".into());
    }
    let written = OutputFile::create(path).and_then(|mut output| {
        let written = output.started().and_then(|mut file| file.write_all(recording));
        written.inspect_err(|_| drop(std::fs::remove_file(path)))
    });
    written.map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => format!("{} exists, and is left as it is; give another name", path.display()),
        _ => format!("cannot write {}: {error}; give another path", path.display()),
    })
}

fn check(args: &TopArgs) -> Result<()> {
    let usage = |message: &str| UsageError(message.to_owned());
    ensure!(
        args.live.program.is_empty(),
        usage("top needs the terminal to itself; start the command elsewhere and give --pid, or leave out `top`")
    );
    let pid = args.live.pid.as_ref().ok_or_else(|| usage("say what to watch: --pid PID"))?;
    output::check_recording_name(args.output.as_deref(), "run `memsampler report` on the recording")?;
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal() && console::knows_escapes(),
        UsageError(format!(
            "top needs a terminal on stdin and stdout, and a TERM that is not dumb (over ssh, add -t); \
             for the same as a report: sudo memsampler --pid {pid} --duration 30s"
        ))
    );
    Ok(())
}

pub fn run(args: &TopArgs) -> Result<ExitCode> {
    check(args)?;
    let query = args.filter.query(None)?;
    let mut target = Target::open(&args.live)?;
    let output = args.output.as_deref().map(OutputFile::open).transpose()?;
    let mut options = args.live.options();
    options.follow.cpu = args.cpu;

    let terminal = Terminal::guarded();
    target.interruption.mind(terminal.clone());
    let look = Look { color: console::wants_color(), unicode: console::knows_unicode() };
    let top = Top::start(terminal.clone(), look, query.clone(), save).context("cannot start the live view")?;
    let mut watcher = Watcher { top, is_on_screen: false, output, writer: None, failure: None };
    console::say(&format!("attaching to pid {}...", target.process.pid()));
    let followed = target.follow(&options, args.live.duration, &mut watcher, |watcher, _, _| {
        if !std::mem::replace(&mut watcher.is_on_screen, true) {
            terminal.open();
        }
        watcher.top.is_wanted()
    });
    let outcome = watcher.top.finish();
    followed?;

    let outcome = outcome.context("the live view has failed; `memsampler --pid PID` records without it")?;
    // After a hang-up there is nobody to read it.
    if io::stdout().is_terminal() {
        delivery::write(&outcome.recording, &query, Format::Text)?;
    }
    let kept = args.output.iter().filter(|_| watcher.failure.is_none()).map(|path| path.display().to_string());
    for path in outcome.saved.into_iter().chain(kept) {
        console::say(&format!("saved {path}; for other views: memsampler report {path} --help"));
    }
    watcher.failure.map_or_else(|| target.exit_status(), Err)
}
