//! The findings and the warnings.

use memsampler_analysis::findings::Verdict;
use memsampler_analysis::summary::{Diagnosis, Summary};
use memsampler_facts::units;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};

use super::text::{Layout, Lines};

fn title(index: usize, finding: &Diagnosis) -> Vec<Span<'static>> {
    let bytes = if finding.bytes > 0 { format!("{}, ", units::size(finding.bytes)) } else { String::new() };
    let color = if finding.confidence == "low" { Color::Yellow } else { Color::Red };
    let kind = format!(" {}. {}", index + 1, finding.kind).bold().fg(color);
    let place = finding.whereabouts.as_ref().map(|names| format!(", in {names}")).unwrap_or_default();
    vec![kind, format!("  {bytes}{} confidence{place}", finding.confidence).into()]
}

fn no_findings(summary: &Summary, layout: Layout, height: usize) -> Lines {
    let style = match summary.verdict {
        Verdict::Healthy => Style::new().green(),
        Verdict::Unexplained => Style::new().yellow(),
        _ => Style::new(),
    };
    layout.paragraph(" ".into(), &summary.headline, style.bold(), height.max(1))
}

/// Returns at most `height` lines. Each finding gets its title, and the first ones get their text as far as it fits.
pub(super) fn in_brief(summary: &Summary, layout: Layout, height: usize) -> Lines {
    let found = &summary.findings;
    if found.is_empty() {
        return no_findings(summary, layout, height);
    }
    let titles = found.len().min(height.saturating_sub(1).max(1));
    let mut lines = Lines::new();
    let mut spare = height.saturating_sub(titles);
    for (index, finding) in found[..titles].iter().enumerate() {
        let more = if index + 1 == titles && found.len() > titles { found.len() - titles } else { 0 };
        let more = if more > 0 { format!(" f: {more} more ") } else { String::new() };
        let mut text = layout.paragraph("    ".into(), &finding.summary, Style::new(), spare);
        let culprit = finding.culprit.iter().filter(|_| text.is_empty()).map(|name| format!("  {name}").into());
        lines.push(layout.justify(title(index, finding).into_iter().chain(culprit).collect(), more.dim()));
        if index == 0 {
            text.extend(layout.paragraph("    fix  ".bold(), &finding.advice, Style::new(), spare - text.len()));
        }
        spare -= text.len();
        lines.extend(text);
    }
    lines
}

pub(super) fn in_full(summary: &Summary, layout: Layout) -> Lines {
    let mut lines = vec![layout.rule(vec!["findings".bold()])];
    for (index, finding) in summary.findings.iter().enumerate() {
        lines.push(title(index, finding).into());
        lines.extend(layout.prose("    ", &finding.summary));
        lines.extend(layout.prose("    held ", &finding.holder.join(" > ")));
        lines.extend(layout.prose("    fix  ", &finding.advice));
        lines.extend((!finding.stack.is_empty()).then(|| "    stack".bold().into()));
        lines.extend(layout.outline(&finding.stack));
        lines.push(Line::default());
    }
    if summary.findings.is_empty() {
        lines.extend(no_findings(summary, layout, usize::MAX));
    }
    lines
}

pub(super) fn warnings(warnings: &[String], summary: &Summary, layout: Layout) -> Lines {
    let mut lines = vec![layout.rule(vec!["warnings".bold()])];
    lines.extend(
        warnings.iter().flat_map(|text| layout.paragraph(" - ".into(), text, Style::new().yellow(), usize::MAX)),
    );
    lines.extend(warnings.is_empty().then(|| " None.".into()));
    lines.extend([Line::default(), layout.rule(vec!["how far to trust the numbers".bold()])]);
    lines.extend(
        summary.caveats.iter().filter(|text| !warnings.contains(text)).flat_map(|text| layout.prose(" - ", text)),
    );
    lines
}
