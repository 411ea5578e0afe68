//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use memsampler_capture::CustomFunction;
use memsampler_runtimes::EventSource;
use memsampler_session::heap::Conditions;
use memsampler_views::Format;
use memsampler_views::units::{parse_size, parse_time};

use crate::view_args::{FilterArgs, LeakArgs, ReportArgs, ViewArgs, format_parser};
use crate::{agent, console, diff, heap, manual, top};

/// The exit status for a wrong command line.
pub const USAGE: u8 = 2;

/// A mistake in the command line that the parser cannot see.
#[derive(Debug)]
pub struct UsageError(pub String);

impl std::fmt::Display for UsageError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

/// Shows the memory that a running process's garbage collector does not own, and the stacks that cause it.
///
/// Records until Ctrl-C, --duration or the process's exit, and then prints the report.
#[derive(Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    arg_required_else_help = true,
    override_usage = "sudo memsampler --pid PID [-o FILE.msrec] [OPTIONS]\n       \
                      sudo memsampler [-o FILE.msrec] [OPTIONS] -- COMMAND...\n       \
                      memsampler <SUBCOMMAND>",
    subcommand_help_heading = "Subcommands"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub record: RecordArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Say where the memory is and what is wrong, now, hooking nothing
    Explain(ExplainArgs),
    /// Print each call that acquires memory, with its stack, as it happens
    Trace(LiveArgs),
    /// Take a snapshot of a .NET process's managed heap, which pauses it
    Heap(heap::HeapArgs),
    /// Watch the memory live in the terminal
    Top(top::TopArgs),
    /// Follow many processes, continuously
    Agent(Box<agent::AgentArgs>),
    /// Show any view of a recording; needs no root
    Report(ReportArgs),
    /// Show what changed between two recordings; needs no root
    Diff(diff::DiffArgs),
    /// Say what works on this host, and how to fix the rest
    Doctor(DoctorArgs),
    /// Print the completions for a shell
    Completions(manual::CompletionArgs),
    /// Print the manual page
    Man,
}

/// What recording and tracing share.
#[derive(Args)]
pub struct LiveArgs {
    /// The process: its pid, or a name or container id that matches exactly one
    #[arg(short, long, value_name = "PID", conflicts_with = "program")]
    pub pid: Option<String>,
    /// Stop after this long, such as 30s or 5m
    #[arg(short, long, value_name = "TIME", value_parser = parse_time)]
    pub duration: Option<Duration>,
    /// How malloc is watched
    #[arg(long, value_name = "MODE", default_value = "auto")]
    pub malloc: Malloc,
    /// Also watch a custom allocator's function, such as 'pool_get(_, size)' or 'pool_put(_, block)'; repeatable
    ///
    /// Call each argument size, count, block, or _ if it does not matter; a C++ method's first is `this`. A function with
    /// a size returns a new block, one with a block frees it, and one with both resizes it. Where no argument gives the
    /// size, end with size=BYTES.
    #[arg(long = "alloc-fn", value_name = "[LIBRARY:]NAME(ARGUMENTS)")]
    pub alloc_fns: Vec<CustomFunction>,
    /// The budget of --malloc auto: a share of the target's CPU time, or of one core if that is more
    #[arg(long, value_name = "PERCENT", default_value = "2", value_parser = parse_percent)]
    pub max_overhead: f64,
    /// Whether to ask .NET, or a JVM if need be, for the names of code that is already compiled
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    pub rundown: Rundown,
    /// Mean bytes between malloc samples; 0 takes every one [default: adapts to the rate]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub sample_interval: Option<u64>,
    /// Take stacks only for calls of at least this size, such as 4MB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub min_size: Option<u64>,
    /// Also follow .NET's managed allocations
    #[arg(long, value_name = "WHICH", num_args = 0..=1, require_equals = true, default_missing_value = "sampled")]
    pub gc_alloc: Option<GcAlloc>,
    /// Also follow a .NET EventSource's events, with their stacks; repeatable
    #[arg(long = "event", value_name = "PROVIDER[:KEYWORDS[:LEVEL]]")]
    pub events: Vec<EventSource>,
    /// A command to start, and to follow from its first instruction
    #[arg(last = true, value_name = "COMMAND")]
    pub program: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Malloc {
    /// Probes while they fit the budget, and short bursts past it
    Auto,
    /// Probes whatever they cost
    Probe,
    /// A small sampler inside the target, which traps only on a sample
    Shim,
    /// Mappings and page faults only
    Off,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum GcAlloc {
    /// About one object in every 100 KB
    Sampled,
    /// Every object, which is very slow and needs -- COMMAND
    Every,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Rundown {
    Auto,
    Off,
}

#[derive(Args)]
#[command(group = ArgGroup::new("trigger").multiple(true))]
pub struct RecordArgs {
    #[command(flatten)]
    pub live: LiveArgs,
    /// Also keep the recording, for `memsampler report`
    #[arg(short, long, value_name = "FILE.msrec")]
    pub output: Option<PathBuf>,
    /// Also sample CPU stacks
    #[arg(long)]
    pub cpu: bool,
    /// A label for the whole recording; repeatable
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    pub labels: Vec<(String, String)>,
    /// Take one snapshot of the managed heap after the first GC that fits, such as gen=2,survived=1GiB,index=1000 or rss=4GB
    #[arg(long, value_name = "CONDITIONS", group = "trigger")]
    pub snapshot_when: Option<Conditions>,
    /// Have the runtime write one dump when such conditions are met
    #[arg(long, value_name = "CONDITIONS", group = "trigger")]
    pub dump_when: Option<Conditions>,
    /// The dump's folder or new file, as the process sees it [default: its TMPDIR]
    #[arg(long, value_name = "PATH", requires = "dump_when")]
    pub dump_to: Option<PathBuf>,
    /// Take the snapshot or dump even if the process may lack the memory for it
    #[arg(long, requires = "trigger")]
    pub force: bool,
    #[command(flatten)]
    pub view: ViewArgs,
    #[command(flatten)]
    pub filter: FilterArgs,
    #[command(flatten)]
    pub leak: LeakArgs,
}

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

#[derive(Args)]
pub struct DoctorArgs {
    /// Also check this process
    #[arg(short, long, value_name = "PID")]
    pub pid: Option<String>,
}

pub fn parse_percent(text: &str) -> Result<f64, String> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    let valid = percent.filter(|percent| *percent > 0.0 && *percent <= 100.0);
    valid.ok_or_else(|| "write a percentage above 0 and up to 100, such as 2 or 0.5%".to_owned())
}

pub fn parse_label(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(key, _)| !key.trim().is_empty());
    pair.map(|(key, value)| (key.trim().to_owned(), value.to_owned())).ok_or_else(|| "write KEY=VALUE".to_owned())
}

impl Cli {
    /// Reads the arguments, or prints help or one line about what is wrong and gives the exit status.
    pub fn read() -> Result<Self, ExitCode> {
        Self::try_parse().map_err(|error| {
            if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
                let _ = error.print();
                return ExitCode::from(error.exit_code() as u8);
            }
            let message = error.render().to_string();
            let is_boilerplate = |line: &&str| {
                line.starts_with("Usage:")
                    || line.contains("as a value, use")
                    || line.starts_with("For more information")
            };
            let lines =
                message.lines().take_while(|line| !is_boilerplate(line)).map(str::trim).filter(|line| !line.is_empty());
            console::say(&format!("{}; see --help", lines.collect::<Vec<_>>().join(" ").replace(" tip: ", "; ")));
            ExitCode::from(USAGE)
        })
    }
}
