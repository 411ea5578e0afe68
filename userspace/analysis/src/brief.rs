//! A [`View`] in a few lines of printable text, for a list of many processes.

use std::time::Duration;

use memsampler_facts::units;
use memsampler_recording::schema::{Metric, Owner};

use crate::context::delta;
use crate::escape::printable;
use crate::findings::{self, Confidence, Finding, Forecast, Kind, Verdict};
use crate::groups;
use crate::query::Query;
use crate::view::View;

/// A smaller rise is not given a cause.
const SMALLEST_RISE: i64 = 256 << 10;

/// What a view comes to.
#[derive(Debug, Clone)]
pub struct Brief {
    /// In a word.
    pub verdict: Verdict,
    /// Most important first.
    pub findings: Vec<BriefFinding>,
    /// Growth that no finding explains, in sentences.
    pub unexplained: Option<String>,
    /// The owner that rose most, and who is behind that. Unlike a finding, it needs no trend.
    pub rise: Option<String>,
    /// Where the cgroup is heading.
    pub forecast: Option<Forecast>,
}

/// A finding without its stacks.
#[derive(Debug, Clone)]
pub struct BriefFinding {
    /// What is wrong.
    pub kind: Kind,
    /// How sure it is.
    pub confidence: Confidence,
    /// The bytes that it explains.
    pub bytes: i64,
    /// Bytes a second, for something that grows.
    pub rate: Option<f64>,
    /// The function to blame.
    pub culprit: Option<String>,
    /// The variable or the kind of root that holds the memory.
    pub holder: Option<String>,
    /// What was seen.
    pub summary: String,
    /// What to do.
    pub advice: String,
}

impl BriefFinding {
    fn of(view: &View<'_>, finding: &Finding) -> Self {
        let clean = |text: &str| printable(text).into_owned();
        let held = finding.subject.as_ref().filter(|subject| subject.is_held());
        Self {
            kind: finding.kind,
            confidence: finding.confidence,
            bytes: finding.bytes,
            rate: finding.rate,
            culprit: finding.blamed(view.tables).map(clean),
            holder: held.map(|subject| clean(subject.root_name())),
            summary: clean(&finding.summary),
            advice: clean(&finding.advice),
        }
    }

    /// Such as `native-leak in drop_receipt`.
    pub fn title(&self) -> String {
        let culprit = self.culprit.as_ref().map(|culprit| format!(" in {culprit}")).unwrap_or_default();
        let holder = self.holder.as_ref().map(|holder| format!(", held by {holder}")).unwrap_or_default();
        format!("{}{culprit}{holder}", self.kind.name())
    }
}

impl Brief {
    /// Runs every rule.
    pub fn of(view: &View<'_>) -> Self {
        let assessment = findings::assess(view);
        Self {
            verdict: assessment.verdict,
            findings: assessment.findings.iter().map(|finding| BriefFinding::of(view, finding)).collect(),
            unexplained: assessment.unexplained.map(|rest| printable(&rest.summary).into_owned()),
            rise: largest_rise(view),
            forecast: Forecast::of(view),
        }
    }
}

fn largest_rise(view: &View<'_>) -> Option<String> {
    let first = view.ledgers().first()?;
    let last = view.ledgers().last()?;
    let rises = Owner::ALL.map(|owner| (delta(first.holding(owner).resident, last.holding(owner).resident), owner));
    let (rise, owner) = rises.into_iter().max().filter(|&(rise, _)| rise >= SMALLEST_RISE)?;
    let source = main_source(view, owner, rise).map(|name| format!(", mostly from {name}")).unwrap_or_default();
    Some(format!("{} {}{source}", owner.name(), units::change(rise)))
}

/// The function whose surviving memory makes up half of `rise`. In a heap, the first touch of a page says nothing.
fn main_source(view: &View<'_>, owner: Owner, rise: i64) -> Option<String> {
    let born_in_range = Query { from: Some(view.query.from.unwrap_or(Duration::ZERO)), ..view.query.clone() };
    let view = View::new(view.recording, &born_in_range).ok()?;
    let rows = match owner {
        Owner::MallocInUse => view.rows(Metric::MallocLive),
        Owner::OtherMmap | Owner::SharedMemory | Owner::Files => view.pages_of(owner),
        _ => return None,
    };
    let largest = groups::new_by_culprit(view.tables, rows).into_iter().next()?;
    let attribution = largest.attribution(view.tables);
    (largest.sum.value >= rise / 2 && attribution.deserves_blame())
        .then(|| printable(attribution.culprit()).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::*;

    #[test]
    fn names_the_owner_that_rose_and_the_function_behind_it() {
        let brief =
            Synthetic::new("").leaks(&["libc.so.6!malloc", "shop!keep", "shop!main"], 1 << 20).with_view(Brief::of);
        assert_eq!(brief.rise.unwrap(), "malloc-in-use +80.0 MiB, mostly from keep");
        assert_eq!(brief.findings[0].title(), "native-leak in keep");
        assert_eq!(Synthetic::new("").with_view(Brief::of).rise, None);
    }
}
