//! `memsampler agent`.

mod file;
mod options;
mod values;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use clap::Args;
use memsampler_agent::{Agent, Request, Settings, cgroup_folder};
use memsampler_analysis::printable;
use memsampler_export::{Destination, Headers, Protocol};
use memsampler_facts::units;
use memsampler_process::isolation::{Suspect, unless_stuck};
use memsampler_session::{MallocMode, RundownPolicy};
use options::AgentOptions;

use crate::console;
use crate::signals::Interruption;
use crate::usage::UsageError;

#[derive(Args, Clone)]
pub struct AgentArgs {
    /// A TOML file of settings, which SIGHUP reloads; a flag overrides its key
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Only read the settings and the files that they name, and say what they mean
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    options: AgentOptions,
    #[command(flatten)]
    push: PushArgs,
}

/// The destinations to push to. They are plain text to clap, whose errors would repeat a secret.
#[derive(Args, Clone)]
#[command(next_help_heading = "Where profiles go")]
#[command(group = clap::ArgGroup::new("receiver").multiple(true))]
struct PushArgs {
    /// Push to an OpenTelemetry Collector, such as http://localhost:4318
    #[arg(long, value_name = "URL", group = "receiver")]
    otlp: Vec<String>,
    /// Push to an OpenTelemetry Collector by gRPC, such as http://localhost:4317
    #[arg(long, value_name = "URL", group = "receiver")]
    otlp_grpc: Vec<String>,
    /// Push to Parca, such as http://localhost:7070
    #[arg(long, value_name = "URL", group = "receiver")]
    parca: Vec<String>,
    /// Push to Pyroscope, such as http://localhost:4040
    #[arg(long, value_name = "URL", group = "receiver")]
    pyroscope: Vec<String>,
    /// A file with the bearer token for those URLs
    #[arg(long, value_name = "FILE", requires = "receiver")]
    token_file: Option<PathBuf>,
    /// A PEM file with the authorities to trust for them
    #[arg(long, value_name = "FILE", requires = "receiver")]
    ca_file: Option<PathBuf>,
    /// A header to send to them; repeatable
    #[arg(long, value_name = "NAME: VALUE", requires = "receiver")]
    header: Vec<String>,
}

impl PushArgs {
    fn destinations(&self) -> Result<Vec<Destination>, String> {
        let mut headers = Headers::default();
        self.header.iter().try_for_each(|header| headers.add(header)).map_err(|why| format!("--header: {why}"))?;
        let kinds = [
            (Protocol::Otlp, &self.otlp),
            (Protocol::OtlpGrpc, &self.otlp_grpc),
            (Protocol::Parca, &self.parca),
            (Protocol::Pyroscope, &self.pyroscope),
        ];
        let mut destinations = Vec::new();
        for (protocol, urls) in kinds {
            for url in urls {
                let url = url.parse().map_err(|why| format!("--{}: {why}", protocol.name()))?;
                let token_file = self.token_file.clone();
                let ca_file = self.ca_file.clone();
                let headers = headers.clone();
                destinations.push(Destination { token_file, ca_file, headers, ..Destination::new(protocol, url) });
            }
        }
        Ok(destinations)
    }
}

impl AgentArgs {
    fn settings(&self) -> Result<Settings> {
        let read = || {
            let flags = AgentOptions { push: self.push.destinations()?, ..self.options.clone() };
            flags.into_settings(self.config.as_deref().map(file::read).transpose()?.unwrap_or_default())
        };
        Ok(read().map_err(UsageError)?)
    }

    /// The same for a running agent, which must not wait for a hung disk.
    fn reloaded_settings(&self) -> Result<Settings> {
        let args = self.clone();
        let read = move || args.settings().and_then(|settings| settings.push.check().map(|()| settings));
        unless_stuck(Suspect::OwnDisk, read).context("cannot read the settings")?
    }
}

fn describe(settings: &Settings) -> Vec<String> {
    let Settings { selection, options, push, .. } = settings;
    let time = |time: std::time::Duration| units::time(time.as_nanos() as u64);
    let mut lines = vec![
        format!("follow {}", selection.describe()),
        format!("at most {} of them, once they are {} old", selection.max_processes, time(selection.min_age)),
        format!("keep {} of history, and cut a window every {}", time(settings.history), time(settings.interval)),
        format!("spend at most {:.2}% on hooks and probes", settings.options.max_overhead * 100.0),
    ];
    let missing = selection.cgroups.iter().filter(|path| cgroup_folder(path).is_none());
    lines.extend(missing.map(|path| format!("wait for the cgroup {}, which does not exist now", path.display())));
    let extras = [
        (!options.contents, "look into no heap"),
        (options.follow.cpu, "sample CPU stacks"),
        (options.allocations.is_some(), "sample managed allocations"),
        (options.rundown == RundownPolicy::Off, "ask for no rundown"),
        (options.rundown == RundownPolicy::On, "ask for a rundown whatever it costs"),
    ];
    lines.extend(extras.iter().filter(|extra| extra.0).map(|extra| extra.1.to_owned()));
    if options.follow.malloc == MallocMode::Auto {
        lines.push(format!("probe malloc in at most {} at once", settings.max_probed));
    }
    lines.extend(options::describe_malloc(options.follow.malloc).map(str::to_owned));
    lines.extend(selection.labels.iter().map(|label| format!("label {}={}", label.key, label.text)));
    let size = units::size(settings.output_size);
    lines.extend(settings.output_dir.iter().map(|path| format!("record to {}, up to {size}", path.display())));
    lines.extend(settings.listen.iter().map(|address| format!("listen on {}", address.0)));
    lines.extend(push.destinations.iter().map(|to| format!("push to {} ({})", to.url, to.protocol.name())));
    let spool = format!("spool in {}, up to {}", push.spool_dir.display(), units::size(push.spool_size));
    lines.extend((!push.destinations.is_empty()).then_some(spool));
    lines
}

pub fn run(args: &AgentArgs) -> Result<ExitCode> {
    // A cgroup in the file may belong to a service that starts later. A missing one on the command line is more likely
    // mistyped.
    for path in args.options.cgroup.iter().map(|path| &path.0) {
        let advice = "give its folder under /sys/fs/cgroup, or its path as in /proc/PID/cgroup";
        ensure!(cgroup_folder(path).is_some(), UsageError(format!("there is no cgroup {}; {advice}", path.display())));
    }
    let settings = args.settings()?;
    settings.push.check().map_err(|error| UsageError(format!("{error:#}")))?;
    if args.check {
        let text: String = describe(&settings).iter().map(|line| format!("{}\n", printable(line))).collect();
        std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    memsampler_capture::check_privileges()?;
    let reload = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(signal_hook::consts::SIGHUP, reload.clone())?;
    let agent = Agent::new(settings, console::say)?;
    let interruption = Interruption::watch_except_sighup(agent.attachments())?;
    agent.run(|| match interruption.is_requested() {
        true => Some(Request::Finish),
        false => reload.swap(false, Ordering::Relaxed).then(|| Request::Reload(Box::new(args.reloaded_settings()))),
    })?;
    Ok(ExitCode::SUCCESS)
}
