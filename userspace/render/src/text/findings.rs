//! What is wrong, and what to do.

use memsampler_analysis::findings::{Assessment, Finding};
use memsampler_analysis::{View, printable};
use memsampler_facts::units;

use super::page::Page;
use super::stacks;

/// Further findings get no advice, so that the ledger stays on the first screen.
pub(super) const IN_FULL: usize = 2;

/// `whereabouts` names the processes of a finding, where there are several.
pub(super) fn findings(
    page: &mut Page,
    view: &View<'_>,
    assessment: &Assessment,
    whereabouts: impl Fn(&Finding) -> Option<String>,
) {
    page.line("");
    if assessment.findings.is_empty() {
        page.bold_paragraph(&assessment.headline);
    }
    for (index, finding) in assessment.findings.iter().enumerate() {
        let bytes = if finding.bytes > 0 { format!("{}, ", units::size(finding.bytes)) } else { String::new() };
        let title = page.style.bold(&format!("{}. {}", index + 1, finding.kind.name()));
        let place = whereabouts(finding).map(|names| format!(", in {}", printable(&names))).unwrap_or_default();
        page.line(&format!("{title}  {bytes}{} confidence{place}", finding.confidence.name()));
        page.paragraph("   ", &finding.summary);
        if index < IN_FULL {
            details(page, view, finding);
        }
    }
    if let Some(remark) = &assessment.remark {
        page.paragraph("Also: ", remark);
    }
    for step in &assessment.next_steps {
        page.paragraph("Next: ", step);
    }
}

fn details(page: &mut Page, view: &View<'_>, finding: &Finding) {
    if let Some(subject) = finding.subject.as_ref().filter(|subject| subject.is_held()) {
        let steps = subject.holder.iter().enumerate();
        page.wrap("   held  ", steps.map(|(index, step)| if index > 0 { format!("> {step}") } else { step.clone() }));
    }
    if let Some(group) = &finding.culprit {
        let place = group.place(view.tables).filter(|_| finding.blamed(view.tables).is_some());
        page.list("   at    ", place.as_slice());
        stacks::path(page, "  ", view.tables, group);
    }
    page.paragraph("   fix   ", &finding.advice);
}
