//! The processes of a service.

use memsampler_analysis::summary::ProcessRow;
use memsampler_analysis::{ServiceView, View};
use memsampler_facts::units::{self, change, size};

use super::page::Page;
use super::{contents, heaps, ledger};

/// JSON and the HTML page have every process.
const MAX_ROWS: usize = 12;

pub(super) fn table(page: &mut Page, service: &ServiceView<'_>, sum: &View<'_>) {
    let has_change = !sum.recording.header.is_snapshot;
    let line = |name: &str, [pid, parent, resident, change, private, share]: [String; 6], status: &str| {
        let change = if has_change { format!("{change:>11}") } else { String::new() };
        format!("{name:<17}{pid:>8}{parent:>8}{resident:>11}{change}{private:>11}{share:>11}  {status}")
    };
    page.line("");
    let titles = ["pid", "parent", "resident", "change", "private", "share"].map(str::to_owned);
    page.line(&page.style.bold(line("processes", titles, "").trim_end()));
    let rows = ProcessRow::all_of(service);
    let shown = if rows.len() > MAX_ROWS { MAX_ROWS - 1 } else { rows.len() };
    for row in &rows[..shown] {
        let cells = [
            row.pid.to_string(),
            row.parent.to_string(),
            size(row.resident),
            change(row.change),
            size(row.private),
            size(row.share),
        ];
        page.line(&line(&format!("  {:.15}", row.comm), cells, &row.status));
    }
    if shown < rows.len() {
        page.line(&format!("  and {} more, which --format json lists", units::count(rows.len() - shown)));
    }
    page.paragraph("  ", "A share divides each page among the processes that map it, so the total counts it once.");
}

/// The heaps of the one process that is shown in detail.
pub(super) fn featured(page: &mut Page, service: &ServiceView<'_>, sum: &View<'_>) {
    let member = service.featured();
    let runtime = &member.process.runtime;
    let runtime = if runtime.is_empty() { String::new() } else { format!(", {runtime}") };
    let mut details = Page { style: page.style, text: String::new() };
    sum.ledgers().last().into_iter().for_each(|last| heaps::heaps(&mut details, last));
    ledger::runtime(&mut details, sum);
    contents::contents(&mut details, sum);
    if !details.text.is_empty() {
        page.heading("in detail", &format!("{}{runtime}; --pid chooses another", member.name()));
        page.text += &details.text;
    }
}
