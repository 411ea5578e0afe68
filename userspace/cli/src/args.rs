//! The command line.

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

use crate::view_args::ReportArgs;
use crate::{agent, console, diff, doctor, explain, heap, live, manual, record, top};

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
    pub record: record::RecordArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Say where the memory is and what is wrong, now, hooking nothing
    Explain(explain::ExplainArgs),
    /// Print each call that acquires memory, with its stack, as it happens
    Trace(live::LiveArgs),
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
    Doctor(doctor::DoctorArgs),
    /// Print the completions for a shell
    Completions(manual::CompletionArgs),
    /// Print the manual page
    Man,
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
