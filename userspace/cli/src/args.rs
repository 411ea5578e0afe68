//! The command line.

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

use crate::commands::{agent, diff, doctor, explain, heap, manual, record, report, top};
use crate::console;
use crate::options::live::LiveArgs;
use crate::usage::USAGE;

/// Shows the memory that a running process's garbage collector does not own, and the stacks that cause it.
///
/// Records until Ctrl-C, --duration or the process's exit, and then prints the report.
#[derive(Parser)]
#[command(
    name = "memsampler",
    version,
    args_conflicts_with_subcommands = true,
    arg_required_else_help = true,
    override_usage = "sudo memsampler --pid PID [-o FILE.msrec] [OPTIONS]\n       \
                      sudo memsampler --cgroup PATH [-o FILE.msrec] [OPTIONS]\n       \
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
    /// Say where the memory is, what it is, who holds it and what is wrong, now, hooking nothing
    Explain(explain::ExplainArgs),
    /// Print each call that acquires memory, with its stack, as it happens
    #[command(mut_arg("pid", |pid| pid.help("The process: its pid, or a name, systemd unit or container id that matches exactly one")))]
    Trace(LiveArgs),
    /// Take a snapshot of what a process's heaps hold, with no pause
    Heap(heap::HeapArgs),
    /// Watch the memory live in the terminal
    Top(top::TopArgs),
    /// Follow many processes, continuously
    Agent(Box<agent::AgentArgs>),
    /// Show any view of a recording; needs no root
    Report(report::ReportArgs),
    /// Show what changed between two recordings; needs no root
    Diff(diff::DiffArgs),
    /// Say what works on this host, and how to fix the rest
    Doctor(doctor::DoctorArgs),
    /// Print the completions for a shell
    Completions(manual::CompletionArgs),
    /// Print the manual page
    Man,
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

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    /// clap's default is the name of this crate, which is not the program's.
    #[test]
    fn the_version_names_the_program() {
        assert_eq!(Cli::command().render_version(), concat!("memsampler ", env!("CARGO_PKG_VERSION"), "\n"));
    }
}
