//! The `memsampler` command.

mod args;
mod console;
mod doctor;
mod explain;
mod launch;
mod live;
mod output;
mod record;
mod report;
mod signals;
mod trace;

use std::process::ExitCode;

use args::{Cli, Command};

fn main() -> ExitCode {
    let cli = match Cli::read() {
        Ok(cli) => cli,
        Err(status) => return status,
    };
    let outcome = match cli.command {
        None => record::run(&cli.record),
        Some(Command::Explain(args)) => explain::run(&args).map(|()| ExitCode::SUCCESS),
        Some(Command::Trace(args)) => trace::run(&args),
        Some(Command::Report(args)) => report::run(&args).map(|()| ExitCode::SUCCESS),
        Some(Command::Doctor(args)) => doctor::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        console::say(&format!("error: {error:#}"));
        ExitCode::from(if error.is::<args::UsageError>() { args::USAGE } else { 1 })
    })
}
