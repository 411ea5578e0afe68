//! `memsampler --pid N` and `memsampler -- COMMAND`.

mod descendants;
mod early_verdict;
mod recorder;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use memsampler_analysis::{Query, metric_name};
use memsampler_process::Scope;
use memsampler_recording::Recording;
use memsampler_recording::schema::{Label, Metric};
use memsampler_render::Format;
use memsampler_session::snapshot::{Conditions, SHORTEST_WITH_LOOKS, TriggerOptions};
use memsampler_session::{Descendants, MallocMode, Options};

use crate::console::{self, ProgressLine};
use crate::options::live::{GcAlloc, LiveArgs, Malloc};
use crate::options::parsers::parse_label;
use crate::options::scope::ScopeArgs;
use crate::options::view::{FilterArgs, LeakArgs, ViewArgs};
use crate::output::{self, OutputFile};
use crate::reporting;
use crate::subject::Subject;
use crate::target::Target;
use crate::usage::UsageError;
use descendants::LeakChecker;
use early_verdict::EarlyVerdict;
use recorder::Recorder;

#[derive(Args)]
pub struct RecordArgs {
    #[command(flatten)]
    pub live: LiveArgs,
    #[command(flatten)]
    pub scope: ScopeArgs,
    /// Also keep the recording, for `memsampler report`
    #[arg(short, long, value_name = "FILE.msrec")]
    pub output: Option<PathBuf>,
    /// Also sample CPU stacks
    #[arg(long)]
    pub cpu: bool,
    /// Do not look at what the heaps hold at the start and the end
    #[arg(long)]
    pub no_contents: bool,
    /// A label for the whole recording; repeatable
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    pub labels: Vec<(String, String)>,
    /// Take one snapshot of the managed heap after the first GC that fits, such as gen=2,survived=1GiB,index=1000 or rss=4GB
    #[arg(long, value_name = "CONDITIONS")]
    pub snapshot_when: Option<Conditions>,
    /// Have the runtime write one dump when such conditions are met
    #[arg(long, value_name = "CONDITIONS")]
    pub dump_when: Option<Conditions>,
    /// The dump's folder or new file, as the process sees it [default: its TMPDIR]
    #[arg(long, value_name = "PATH", requires = "dump_when")]
    pub dump_to: Option<PathBuf>,
    #[command(flatten)]
    pub view: ViewArgs,
    #[command(flatten)]
    pub filter: FilterArgs,
    #[command(flatten)]
    pub leak: LeakArgs,
}

impl RecordArgs {
    /// Rejects the options that would otherwise fail only once the recording is over.
    fn check(&self) -> Result<()> {
        output::check_recording_name(self.output.as_deref(), "add --format and redirect stdout")?;
        let sees_all = self.live.malloc != Malloc::Off && self.live.min_size.is_none();
        let advice = "--fail-on-leak must see every malloc; leave out --malloc off and --min-size";
        ensure!(self.leak.fail_on_leak.is_none() || sees_all, UsageError(advice.into()));
        let advice = "with --gc-alloc=every the runtime names no types for a snapshot; use --gc-alloc, or --dump-when";
        ensure!(self.live.gc_alloc != Some(GcAlloc::Every) || self.snapshot_when.is_none(), UsageError(advice.into()));
        let (metric, missing) = match self.view.metric {
            Some(metric @ Metric::Cpu) if !self.cpu => (metric, "--cpu"),
            Some(metric @ Metric::GcAlloc) if self.live.gc_alloc.is_none() => (metric, "--gc-alloc"),
            Some(metric @ Metric::GcLive) if self.snapshot_when.is_none() => (metric, "--snapshot-when"),
            Some(metric) if memsampler_analysis::is_from_pprof(metric) => {
                (metric, "`memsampler report` and a pprof file")
            }
            _ => return Ok(()),
        };
        bail!(UsageError(format!("--metric {} needs {missing}", metric_name(metric))))
    }

    fn options(&self) -> Options {
        let mut options = self.live.options();
        options.follow.cpu = self.cpu;
        options.contents = !self.no_contents && self.live.duration.is_none_or(|time| time >= SHORTEST_WITH_LOOKS);
        options.labels = self.labels.iter().map(|(key, value)| Label::new(key, value)).collect();
        if let Some(limit) = self.leak.fail_on_leak {
            // With bursts or few samples the verdict could only be "cannot tell", so a launched command is probed
            // throughout. A running process keeps its overhead budget.
            if options.follow.launched && self.live.malloc == Malloc::Auto {
                options.follow.malloc = MallocMode::Probe;
            }
            options.follow.sample_interval.get_or_insert(limit / 64);
            options.follow.probes_children = options.follow.launched && !self.scope.no_children;
        }
        options.triggers = TriggerOptions {
            snapshot_when: self.snapshot_when.clone(),
            dump_when: self.dump_when.clone(),
            dump_to: self.dump_to.clone(),
        };
        options
    }
}

pub fn run(args: &RecordArgs) -> Result<ExitCode> {
    args.check()?;
    let query = args.filter.query(args.view.metric)?;
    let format = args.view.format.unwrap_or(Format::Text);
    reporting::check_stdout(format)?;
    let output = OutputFile::for_recording(args.output.as_deref(), args.view.format)?;
    let saved_path = output.as_ref().and_then(OutputFile::saved_path);
    let mut target = Target::open(&args.live, &args.scope)?;

    let options = args.options();
    let checker =
        args.leak.fail_on_leak.filter(|_| options.follow.probes_children).map(|limit| LeakChecker::new(&query, limit));
    let follow_descendants =
        |checker| Descendants::start(target.process.clone(), target.attachments.clone(), &options, checker);
    let descendants = checker.map(follow_descendants).transpose()?;
    if descendants.is_some() {
        // They are followed from their first instruction, and so need not be discovered as well.
        target.scope = Scope::Alone;
    }
    // A launched command shares the terminal, and the progress line would overwrite its output.
    let mut recorder = Recorder::new(output, ProgressLine::new(!options.follow.launched));
    // A check for leaks runs to its end, with nobody there to stop it.
    recorder.early_verdict = args.leak.fail_on_leak.is_none().then(|| EarlyVerdict::new(query.clone()));
    let outcome = target.follow(&options, args.live.duration, &mut recorder, Recorder::show_progress);
    recorder.progress.clear();
    outcome?;

    let store = recorder.writer.as_mut().context("cannot compress the recording")?.output();
    let mut recording = store.read_back().context("cannot read the recording back")?;
    let mut verdict = None;
    let mut is_descendant = false;
    if let Some(descendants) = descendants {
        let (checker, unseen) = descendants.finish()?;
        let decisive = checker.conclude(recording, &unseen)?;
        recording = decisive.recording;
        verdict = Some(decisive.verdict);
        is_descendant = decisive.is_descendant;
    }
    let query = Query { metric: query.metric.filter(|_| !is_descendant || is_always_recorded(&query)), ..query };
    let subject = Subject::new(&recording, &query)?;
    reporting::print_subject(&subject, format)?;
    if let Some(failure) = store.failure.take() {
        return Err(failure);
    }
    if let Some(path) = saved_path {
        console::say(&format!("saved {0}; for other views: memsampler report {0} --help", path.display()));
        if is_descendant && path.is_file() {
            save_beside(&path, &recording)?;
        }
    }
    let leak_status = match verdict {
        Some(verdict) => args.leak.status(|_| verdict),
        None => args.leak.check(&subject)?,
    };
    target.exit_status().map(|status| if status == ExitCode::SUCCESS { leak_status } else { status })
}

/// Whether the query's metric is also recorded for descendants, and not only for the command itself.
fn is_always_recorded(query: &Query) -> bool {
    !matches!(query.metric, Some(Metric::Cpu | Metric::GcAlloc | Metric::GcLive | Metric::Events))
}

/// Saves a descendant's recording as `NAME.PID.msrec`, beside the command's own.
fn save_beside(commands_path: &Path, recording: &Recording) -> Result<()> {
    let pid = recording.processes.values().next().map_or(0, |record| record.process.pid);
    let path = commands_path.with_extension(format!("{pid}.msrec"));
    let written = OutputFile::open(&path)?.write_with(|file| recording.write_whole(file));
    written.map_err(|error| output::write_error(&path, &error))?;
    console::say(&format!("saved {}, the recording of pid {pid}", path.display()));
    Ok(())
}
