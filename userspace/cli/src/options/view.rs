//! The options of every report.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use memsampler_analysis::{LeakCheck, Pattern, Query, Suppressions};
use memsampler_facts::units::{parse_size, parse_time, size};
use memsampler_recording::Recording;
use memsampler_recording::schema::Metric;
use memsampler_render::Format;

use super::parsers::{format_parser, metric_parser, parse_label};
use super::symbols::SymbolArgs;
use crate::subject::Subject;
use crate::{console, input};

const LEAKED: u8 = 3;
const CANNOT_TELL: u8 = 4;
const MAX_SUPPRESSIONS_BYTES: u64 = 256 << 10;

/// What every report takes.
#[derive(Args)]
pub struct ViewArgs {
    /// What the report measures [default: an overview, or malloc-live]
    #[arg(short, long, value_name = "METRIC", value_parser = metric_parser())]
    pub metric: Option<Metric>,
    /// The report's format [default: text]
    #[arg(short, long, value_name = "FORMAT", value_parser = format_parser())]
    pub format: Option<Format>,
}

/// Which stacks a report shows.
#[derive(Args)]
pub struct FilterArgs {
    /// Only samples with this label, such as thread=worker; repeatable
    #[arg(long = "where", value_name = "KEY=VALUE", value_parser = parse_label)]
    wanted_labels: Vec<(String, String)>,
    /// Only stacks with a frame, library or source file that matches; repeatable
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    focus: Vec<Pattern>,
    /// No stacks with a frame, library or source file that matches; repeatable
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    ignore: Vec<Pattern>,
    /// Sum by thread, module, type, pid or any other label
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    group_by: Option<String>,
    /// Hide known allocations: a file with a function's or library's name on each line, where * is any text
    #[arg(long, value_name = "FILE")]
    pub suppressions: Option<PathBuf>,
}

/// An exit status for CI.
#[derive(Args)]
pub struct LeakArgs {
    /// Exit with 3 if more than this has leaked, and with 4 if that cannot be told
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub fail_on_leak: Option<u64>,
}

/// What `report` and `diff` take beside their files.
#[derive(Args)]
pub struct ReportOptions {
    #[command(flatten)]
    pub view: ViewArgs,
    /// Write here instead of stdout; the ending chooses the format
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,
    /// The one process to show, of a file that has several [default: all of a recording, the busiest of a trace]
    #[arg(short, long, value_name = "PID")]
    pub pid: Option<u32>,
    /// Only memory acquired from this time on, counted from the start
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub from: Option<Duration>,
    /// The state at this time, counted from the start
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub to: Option<Duration>,
    /// In pprof output, add the recording's own labels to each sample, as infra.KEY
    #[arg(long)]
    pub infrastructure_labels: bool,
    #[command(flatten)]
    pub filter: FilterArgs,
    #[command(flatten)]
    pub leak: LeakArgs,
    #[command(flatten)]
    pub symbols: SymbolArgs,
}

impl FilterArgs {
    /// Reads the suppressions, so call it before a recording begins.
    pub fn query(&self, metric: Option<Metric>) -> Result<Query> {
        Ok(Query {
            metric,
            labels: self.wanted_labels.clone(),
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            group_by: self.group_by.clone(),
            suppressions: self.suppressions.as_deref().map(read_suppressions).transpose()?.unwrap_or_default(),
            ..Query::default()
        })
    }
}

impl LeakArgs {
    /// The status that a finished recording earns.
    pub fn check(&self, subject: &Subject<'_>) -> Result<ExitCode> {
        let verdict = self.fail_on_leak.map(|limit| subject.leak_check(limit)).transpose()?;
        Ok(verdict.map_or(ExitCode::SUCCESS, |verdict| self.status(|_| verdict)))
    }

    /// Gives the verdict on stderr if one is asked for, and returns its status.
    pub fn status(&self, judge: impl FnOnce(u64) -> LeakCheck) -> ExitCode {
        let Some(limit) = self.fail_on_leak else { return ExitCode::SUCCESS };
        let (status, outcome, reason) = match judge(limit) {
            LeakCheck::Passed(reason) => (0, "no leak", reason),
            LeakCheck::Leaked(reason) => (LEAKED, "a leak", reason),
            LeakCheck::Unknown(reason) => (CANNOT_TELL, "cannot tell whether there is a leak", reason),
        };
        console::say(&format!("{outcome} of more than {}: {reason}", size(limit)));
        ExitCode::from(status)
    }
}

impl ReportOptions {
    /// Whether any option but `-o` and `--pid` is given.
    pub fn has_report_options(&self) -> bool {
        let FilterArgs { wanted_labels, focus, ignore, group_by, suppressions } = &self.filter;
        let filters = !(wanted_labels.is_empty() && focus.is_empty() && ignore.is_empty()) || suppressions.is_some();
        let chooses = self.view.metric.is_some() || self.view.format.is_some() || self.from.or(self.to).is_some();
        let adds = self.leak.fail_on_leak.is_some() || self.infrastructure_labels || self.symbols.is_given();
        filters || chooses || group_by.is_some() || adds
    }

    /// Reads a recording, and names its frames as the symbol options ask.
    pub fn load(&self, path: &Path) -> Result<Recording> {
        let mut recording = input::open(path, self.pid)?;
        self.symbols.apply(&mut recording)?;
        Ok(recording)
    }

    /// Reads the two at the same time, since reading is much of a diff's work.
    pub fn load_both(&self, before: &Path, after: &Path) -> Result<[Recording; 2]> {
        let pid = self.pid;
        let (before, after) = std::thread::scope(|scope| {
            let reader = std::thread::Builder::new().spawn_scoped(scope, || input::open(after, pid));
            let before = input::open(before, pid);
            let after = match reader {
                Ok(reader) => reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                Err(_) => input::open(after, pid),
            };
            (before, after)
        });
        let mut both = [before?, after?];
        for recording in &mut both {
            self.symbols.apply(recording)?;
        }
        Ok(both)
    }

    pub fn query(&self) -> Result<Query> {
        let Self { from, to, infrastructure_labels, .. } = *self;
        Ok(Query { from, to, infrastructure_labels, ..self.filter.query(self.view.metric)? })
    }
}

fn read_suppressions(path: &Path) -> Result<Suppressions> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_SUPPRESSIONS_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| anyhow!("cannot read {name}: {error}; check the path after --suppressions"))?;
    ensure!(
        bytes.len() as u64 <= MAX_SUPPRESSIONS_BYTES,
        "{name} is too large to be a list of suppressions; check the path"
    );
    Suppressions::parse(&bytes).map_err(|problem| anyhow!("cannot use the suppressions in {name}: {problem}"))
}
