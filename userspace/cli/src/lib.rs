//! The `memsampler` command.

mod agent;
mod args;
mod console;
mod delivery;
mod diff;
mod doctor;
mod explain;
mod heap;
mod input;
mod launch;
mod live;
mod manual;
mod oom;
mod output;
mod record;
mod report;
mod signals;
mod symbols;
mod top;
mod trace;
mod view_args;

use std::process::ExitCode;

use args::{Cli, Command};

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
        Some(Command::Completions(args)) => manual::completions(&args),
        Some(Command::Man) => manual::man(),
        Some(Command::Doctor(args)) => doctor::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        console::say(&format!("error: {error:#}"));
        if error.is::<args::UsageError>() {
            ExitCode::from(args::USAGE)
        } else if error.is::<oom::OomKilled>() {
            ExitCode::from(oom::OOM_KILLED)
        } else {
            ExitCode::FAILURE
        }
    })
}
