//! What is wrong, and what to keep in mind.

use memsampler_views::summary::{Diagnosis, Summary};
use memsampler_views::units;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};

use super::text::{Lines, Pen};

/// Before this many seconds, no findings means little.
const EARLY: f64 = 15.0;

fn title(index: usize, finding: &Diagnosis) -> Vec<Span<'static>> {
    let bytes = if finding.bytes > 0 { format!("{}, ", units::size(finding.bytes)) } else { String::new() };
    let color = if finding.confidence == "low" { Color::Yellow } else { Color::Red };
    let kind = format!(" {}. {}", index + 1, finding.kind).bold().fg(color);
    vec![kind, format!("  {bytes}{} confidence", finding.confidence).into()]
}

fn nothing(summary: &Summary) -> Lines {
    vec![if units::seconds(summary.length) < EARLY {
        vec![" No findings yet.".bold(), " A trend needs some seconds to show.".dim()].into()
    } else {
        " No findings.".bold().green().into()
    }]
}

/// At most `height` lines. Each finding gets its title, and the first ones what else there is room for.
pub(super) fn in_brief(summary: &Summary, pen: Pen, height: usize) -> Lines {
    let found = &summary.findings;
    if found.is_empty() {
        return nothing(summary);
    }
    let titles = found.len().min(height.saturating_sub(1).max(1));
    let mut lines = Lines::new();
    let mut spare = height.saturating_sub(titles);
    for (index, finding) in found[..titles].iter().enumerate() {
        let more = if index + 1 == titles && found.len() > titles { found.len() - titles } else { 0 };
        let more = if more > 0 { format!(" f: {more} more ") } else { String::new() };
        let mut text = pen.paragraph("    ".into(), &finding.summary, Style::new(), spare);
        let culprit = finding.culprit.iter().filter(|_| text.is_empty()).map(|name| format!("  {name}").into());
        lines.push(pen.apart(title(index, finding).into_iter().chain(culprit).collect(), more.dim()));
        if index == 0 {
            text.extend(pen.paragraph("    fix  ".bold(), &finding.advice, Style::new(), spare - text.len()));
        }
        spare -= text.len();
        lines.extend(text);
    }
    lines
}

pub(super) fn in_full(summary: &Summary, pen: Pen) -> Lines {
    let mut lines = vec![pen.rule(vec!["findings".bold()])];
    for (index, finding) in summary.findings.iter().enumerate() {
        lines.push(title(index, finding).into());
        lines.extend(pen.prose("    ", &finding.summary));
        lines.extend(pen.prose("    fix  ", &finding.advice));
        lines.extend((!finding.stack.is_empty()).then(|| "    stack".bold().into()));
        lines.extend(pen.outline(&finding.stack));
        lines.push(Line::default());
    }
    if summary.findings.is_empty() {
        lines.extend(nothing(summary));
    }
    lines
}

pub(super) fn warnings(warnings: &[String], summary: &Summary, pen: Pen) -> Lines {
    let mut lines = vec![pen.rule(vec!["warnings".bold()])];
    lines.extend(warnings.iter().flat_map(|text| pen.paragraph(" - ".into(), text, Style::new().yellow(), usize::MAX)));
    lines.extend(warnings.is_empty().then(|| " None.".into()));
    lines.extend([Line::default(), pen.rule(vec!["how far to trust the numbers".bold()])]);
    lines
        .extend(summary.caveats.iter().filter(|text| !warnings.contains(text)).flat_map(|text| pen.prose(" - ", text)));
    lines
}
