//! The fields `processes`, `total` and `featured_pid`.

use memsampler_analysis::findings::{Assessment, Verdict};
use memsampler_analysis::{QueryError, ServiceView, View};
use memsampler_recording::schema::Owner;
use serde_json::{Value, json};

use super::values::joined;
use super::{contents, ledger, recording};

/// There may be thousands of processes, and `report --pid` gives all of one.
const MAX_POINTS: usize = 20;
const MAX_CONTENTS: usize = 10;

fn row(view: &View<'_>, verdict: Verdict, headline: &str, unshared: i64) -> Value {
    let parent = view.record.process.parent;
    let fields = json!({
        "parent": (parent > 0).then_some(parent),
        "verdict": verdict.name(),
        "headline": headline,
        "unshared": unshared,
        "ledger": ledger::with_points(view, MAX_POINTS),
        "contents": contents::largest(view, MAX_CONTENTS),
    });
    joined(recording::process(view), fields)
}

pub(super) fn alone(view: &View<'_>, assessment: &Assessment) -> Value {
    let only = row(view, assessment.verdict, &assessment.headline, 0);
    json!({"processes": [only], "total": total(view), "featured_pid": view.record.process.pid})
}

pub(super) fn of_service(service: &ServiceView<'_>, sum: &View<'_>) -> Result<Value, QueryError> {
    let mut rows = Vec::new();
    for member in &service.members {
        rows.push(row(&member.view()?, member.verdict, &member.headline, member.unsharing.copied));
    }
    Ok(json!({"processes": rows, "total": total(sum), "featured_pid": service.featured().process.pid}))
}

fn total(view: &View<'_>) -> Option<Value> {
    let last = view.ledgers().last()?;
    let owners = Owner::ALL.map(|owner| {
        let change = view.ledger_change(|ledger| ledger.holding(owner).resident);
        json!({"owner": owner.name(), "resident": last.holding(owner).resident, "resident_change": change})
    });
    Some(json!({"resident": last.rss, "resident_change": view.ledger_change(|ledger| ledger.rss), "owners": owners}))
}
