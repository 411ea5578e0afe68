//! What is wrong, and what to do.

use memsampler_analysis::View;
use memsampler_analysis::findings::{self, Finding};
use memsampler_facts::units;

use super::page::Page;
use super::stacks;

/// Further findings get no advice, so that the ledger stays on the first screen.
pub(super) const IN_FULL: usize = 2;

pub(super) fn findings(page: &mut Page, view: &View<'_>, found: &[Finding]) {
    page.line("");
    if found.is_empty() && !view.is_heap_snapshot() {
        page.line(&page.style.bold(&view.instead_of_findings()));
    }
    for (index, finding) in found.iter().enumerate() {
        let bytes = if finding.bytes > 0 { format!("{}, ", units::size(finding.bytes)) } else { String::new() };
        let title = page.style.bold(&format!("{}. {}", index + 1, finding.kind.name()));
        page.line(&format!("{title}  {bytes}{} confidence", finding.confidence.name()));
        page.paragraph("   ", &finding.summary);
        if index < IN_FULL {
            if let Some(group) = &finding.culprit {
                page.list("   at    ", group.place(view.tables).as_slice());
                stacks::path(page, "  ", view.tables, group);
            }
            page.paragraph("   fix   ", &finding.advice);
        }
    }
    for step in findings::next_steps(view, found) {
        page.paragraph("Next: ", &step);
    }
}
