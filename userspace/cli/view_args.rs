//! The options of every report.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use memsampler_recording::schema::Metric;
use memsampler_views::units::parse_time;
use memsampler_views::{Format, METRICS};

use crate::args::parse_label;
use crate::symbols::SymbolArgs;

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

#[derive(Args)]
pub struct ReportArgs {
    /// The recording
    #[arg(value_name = "FILE.msrec")]
    pub recording: PathBuf,
    #[command(flatten)]
    pub view: ViewArgs,
    /// Write here instead of stdout; the ending chooses the format
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,
    /// Only memory acquired from this time on, counted from the start
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub from: Option<Duration>,
    /// The state at this time, counted from the start
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub to: Option<Duration>,
    /// Only samples with this label, such as thread=worker; repeatable
    #[arg(long = "where", value_name = "KEY=VALUE", value_parser = parse_label)]
    pub labels: Vec<(String, String)>,
    #[command(flatten)]
    pub symbols: SymbolArgs,
}

fn metric_parser() -> impl TypedValueParser<Value = Metric> {
    let names = PossibleValuesParser::new(METRICS.map(|(_, name, meaning)| PossibleValue::new(name).help(meaning)));
    names.try_map(|name| METRICS.iter().find(|row| row.1 == name).map(|row| row.0).ok_or("no such metric"))
}

pub fn format_parser() -> impl TypedValueParser<Value = Format> {
    let names = PossibleValuesParser::new(Format::ALL.map(|(_, name, _)| name));
    names.try_map(|name| Format::ALL.iter().find(|row| row.1 == name).map(|row| row.0).ok_or("no such format"))
}
