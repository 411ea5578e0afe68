//! The `memsampler` command.

mod args;
mod commands;
mod console;
mod input;
mod launch;
mod oom;
mod options;
mod output;
mod reporting;
mod signals;
mod subject;
mod target;
mod usage;

use std::process::ExitCode;

use clap::CommandFactory;

use args::{Cli, Command};
use commands::{agent, diff, doctor, explain, heap, manual, record, report, top, trace};

/// Runs the command that the program's arguments name.
pub fn main() -> ExitCode {
    let cli = match Cli::read() {
        Ok(cli) => cli,
        Err(status) => return status,
    };
    let outcome = match cli.command {
        None => record::run(&cli.record),
        Some(Command::Explain(args)) => explain::run(&args),
        Some(Command::Trace(args)) => trace::run(&args),
        Some(Command::Report(args)) => report::run(&args),
        Some(Command::Heap(args)) => heap::run(&args),
        Some(Command::Top(args)) => top::run(&args),
        Some(Command::Agent(args)) => agent::run(&args),
        Some(Command::Diff(args)) => diff::run(&args),
        Some(Command::Completions(args)) => manual::completions(&args, Cli::command()),
        Some(Command::Man) => manual::man(Cli::command()),
        Some(Command::Doctor(args)) => doctor::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        console::say(&format!("error: {error:#}"));
        if error.is::<usage::UsageError>() {
            ExitCode::from(usage::USAGE)
        } else if error.is::<oom::OomKilled>() {
            ExitCode::from(oom::OOM_KILLED)
        } else {
            ExitCode::FAILURE
        }
    })
}
