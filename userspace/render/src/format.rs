//! The output formats.

use std::io::{self, Write};

use memsampler_analysis::{Diff, ServiceView, View};

use crate::style::Style;
use crate::{folded, html, jfr, json, pprof, speedscope, svg, text};

/// A kind of output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// For people.
    Text,
    /// For scripts.
    Json,
    /// One line per stack, for flame graphs.
    Folded,
    /// Compressed `profile.proto`.
    Pprof,
    /// One page that needs no network.
    Html,
    /// A flame graph.
    Svg,
    /// For speedscope.
    Speedscope,
    /// For Java Flight Recorder's tools.
    Jfr,
}

impl Format {
    /// Each format with its name and the endings of its files.
    pub const ALL: [(Self, &str, &[&str]); 8] = [
        (Self::Text, "text", &[".txt", ".text"]),
        (Self::Json, "json", &[".json"]),
        (Self::Folded, "folded", &[".folded", ".collapsed"]),
        (Self::Pprof, "pprof", &[".pprof", ".pb.gz", ".pb", ".pprof.gz", ".prof"]),
        (Self::Html, "html", &[".html", ".htm"]),
        (Self::Svg, "svg", &[".svg"]),
        (Self::Speedscope, "speedscope", &[".speedscope.json", ".speedscope"]),
        (Self::Jfr, "jfr", &[".jfr"]),
    ];

    /// Why there is no diff in this format, if there is none.
    pub fn lack_of_diff(self) -> Option<&'static str> {
        match self {
            Self::Speedscope => Some(
                "speedscope's format has no negative values, so it cannot carry a diff; use svg, html, pprof, folded, json or text",
            ),
            Self::Jfr => {
                Some("JFR holds events, so it cannot carry a diff; use svg, html, pprof, folded, json or text")
            }
            _ => None,
        }
    }

    /// The format that a file's name stands for.
    pub fn of_file(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        // From the end, since `.speedscope.json` is also `.json`.
        Self::ALL.iter().rfind(|(_, _, endings)| endings.iter().any(|ending| name.ends_with(ending))).map(|row| row.0)
    }

    /// Why a report on `view` may be empty or partial, as far as this format cannot say so itself.
    pub fn warnings(self, view: &View<'_>) -> Vec<String> {
        match self {
            Self::Text => Vec::new(),
            Self::Json => view.source_warnings(),
            Self::Jfr => view.timeline_warnings(),
            Self::Folded | Self::Pprof | Self::Html | Self::Svg | Self::Speedscope => view.stack_warnings(),
        }
    }

    /// Why a report on `diff` may mislead, as far as this format cannot say so itself.
    pub fn diff_warnings(self, diff: &Diff<'_>) -> Vec<String> {
        if self == Self::Text { Vec::new() } else { diff.notes(diff.metric()) }
    }

    /// Writes `view` in this format.
    pub fn write(self, view: &View<'_>, style: Style, output: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Text => output.write_all(text::report(view, style).as_bytes()),
            Self::Json => json::write(view, output),
            Self::Folded => folded::write(view, output),
            Self::Pprof => pprof::write(view, output),
            Self::Html => html::write(view, output),
            Self::Svg => svg::write(view, output),
            Self::Speedscope => speedscope::write(view, output),
            Self::Jfr => jfr::write(view, output),
        }
    }

    /// Why a report on a service may be empty or partial. `sum` is the view of [`ServiceView::sum`].
    pub fn service_warnings(self, service: &ServiceView<'_>, sum: &View<'_>) -> Vec<String> {
        let holds_only_stacks = !matches!(self, Self::Text | Self::Json | Self::Html);
        let note = service.metric_note(sum.metric()).filter(|_| holds_only_stacks);
        self.warnings(sum).into_iter().chain(note).collect()
    }

    /// Writes a service in this format. One that holds only stacks gets those of all its processes.
    pub fn write_service(self, service: &ServiceView<'_>, style: Style, output: &mut dyn Write) -> io::Result<()> {
        let sum = service.sum().map_err(io::Error::other)?;
        match self {
            Self::Text => output.write_all(text::service_report(service, &sum, style).as_bytes()),
            Self::Json => json::write_service(service, &sum, output),
            Self::Html => html::write_service(service, &sum, output),
            _ => self.write(&sum, style, output),
        }
    }

    /// Writes `diff` in this format.
    pub fn write_diff(self, diff: &Diff<'_>, style: Style, output: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Text => output.write_all(text::diff::report(diff, style).as_bytes()),
            Self::Json => json::diff::write(diff, output),
            Self::Folded => folded::write_diff(diff, output),
            Self::Pprof => pprof::write_diff(diff, output),
            Self::Html => html::write_diff(diff, output),
            Self::Svg => svg::write_diff(diff, output),
            Self::Speedscope | Self::Jfr => {
                Err(io::Error::new(io::ErrorKind::Unsupported, self.lack_of_diff().unwrap_or_default()))
            }
        }
    }
}
