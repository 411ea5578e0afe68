//! The verdict and the findings, each with the way to its evidence.

use memsampler_analysis::findings::{Assessment, Finding};
use memsampler_analysis::opening::{self, Opening};
use memsampler_analysis::summary::Inventory;
use memsampler_analysis::{ServiceView, View, metric_name};
use memsampler_recording::schema::Owner;
use serde_json::{Value, json};

use super::stacks::Source;

/// The name of the timeline's line for the cgroup's usage. Those for owners have their owner's.
const CGROUP: &str = "cgroup";

/// What the findings are about.
pub(super) struct Context<'a> {
    pub(super) view: &'a View<'a>,
    pub(super) service: Option<&'a ServiceView<'a>>,
    pub(super) inventory: Option<&'a Inventory>,
}

pub(super) fn assessment(context: &Context<'_>, assessment: &Assessment, source: &mut Source<'_>) -> Value {
    let opening = Opening::of(context.view, assessment);
    json!({
        "verdict": assessment.verdict.name(),
        "headline": assessment.headline,
        "findings": assessment.findings.iter().map(|one| finding(context, one, source)).collect::<Vec<_>>(),
        "remark": assessment.remark,
        "nextSteps": assessment.next_steps,
        "owner": opening.owner.map(Owner::name),
        "tab": opening.exhibit.name(),
    })
}

fn finding(context: &Context<'_>, finding: &Finding, source: &mut Source<'_>) -> Value {
    let Context { view, service, inventory } = *context;
    let held = finding.subject.as_ref().filter(|subject| subject.is_held());
    let series = if finding.kind.is_shared() { Some(CGROUP) } else { opening::owner_of(finding).map(Owner::name) };
    json!({
        "kind": finding.kind.name(),
        "bytes": finding.bytes,
        "confidence": finding.confidence.name(),
        "whereabouts": service.map(|service| service.whereabouts(finding)),
        "summary": finding.summary,
        "advice": finding.advice,
        "holder": held.map_or(&[][..], |subject| &subject.holder),
        "stack": finding.culprit.as_ref().map_or(0, |group| source.stack(group.stack())),
        "culprit": finding.culprit.as_ref().map(|group| group.culprit(view.tables)),
        "evidence": {
            "series": series,
            "metric": opening::metric_of(view, finding).map(metric_name),
            "holder": inventory.and_then(|inventory| inventory.holder_of(finding)),
            "type": inventory.and_then(|inventory| inventory.type_of(finding)),
        },
    })
}
