//! Parsers for the values of options.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use memsampler_analysis::METRICS;
use memsampler_recording::schema::Metric;
use memsampler_render::Format;

pub fn parse_percent(text: &str) -> Result<f64, String> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    let valid = percent.filter(|percent| *percent > 0.0 && *percent <= 100.0);
    valid.ok_or_else(|| "write a percentage above 0 and up to 100, such as 2 or 0.5%".to_owned())
}

pub fn parse_label(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(key, _)| !key.trim().is_empty());
    pair.map(|(key, value)| (key.trim().to_owned(), value.to_owned())).ok_or_else(|| "write KEY=VALUE".to_owned())
}

pub fn metric_parser() -> impl TypedValueParser<Value = Metric> {
    let names = PossibleValuesParser::new(METRICS.map(|(_, name, meaning)| PossibleValue::new(name).help(meaning)));
    names.try_map(|name| METRICS.iter().find(|row| row.1 == name).map(|row| row.0).ok_or("no such metric"))
}

pub fn format_parser() -> impl TypedValueParser<Value = Format> {
    let names = PossibleValuesParser::new(Format::ALL.map(|(_, name, _)| name));
    names.try_map(|name| Format::ALL.iter().find(|row| row.1 == name).map(|row| row.0).ok_or("no such format"))
}
