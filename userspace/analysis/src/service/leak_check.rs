//! The answer to `--fail-on-leak` for a service.

use memsampler_facts::units::{self, size};
use memsampler_recording::schema::Owner;

use super::member::Member;
use super::view::ServiceView;
use crate::findings::{Confidence, Finding};
use crate::leak_check::LeakCheck;
use crate::query::QueryError;

impl ServiceView<'_> {
    /// The worst of the processes' verdicts. Their findings also count together, since the limit is the service's.
    pub fn leak_check(&self, limit: u64) -> Result<LeakCheck, QueryError> {
        let sum = self.sum()?;
        let is_proven = |finding: &&Finding| finding.kind.is_leak() && finding.confidence > Confidence::Low;
        let proven: Vec<&Finding> = self.assessment.findings.iter().filter(is_proven).collect();
        if let Some((words, first)) = sum.describe_if_over(&proven, limit).zip(proven.first()) {
            return Ok(LeakCheck::Leaked(format!("in {}, {words}", self.whereabouts(first))));
        }
        let mut worst = LeakCheck::Passed(format!("all {} processes passed", units::count(self.members.len())));
        for member in &self.members {
            let verdict = member.view()?.leak_check_without_children(limit);
            if verdict.severity() > worst.severity() {
                worst = verdict.reworded(|reason| format!("in {}, {reason}", member.name()));
            }
        }
        Ok(worst.unless_missed(sum.children_note().or_else(|| self.blind_spot(limit))))
    }

    /// Why a leak of more than `limit` could be missing from the sums, though each process has a recording.
    pub fn blind_spot(&self, limit: u64) -> Option<String> {
        self.members.iter().find_map(|member| {
            let view = member.view().ok()?;
            let early = taken_before_attach(member).filter(|_| view.query.from.is_none_or(|from| from.is_zero()));
            if !view.coverage.was_watched() && self.main().ok()?.coverage.was_watched() {
                return Some(format!("malloc was not watched in {}", member.name()));
            }
            early.filter(|&bytes| bytes > limit / 2).map(|bytes| {
                let remedy = "--fail-on-leak with -- COMMAND follows each process from its start";
                format!(
                    "{} began during the recording, and took {} before the attach; {remedy}",
                    member.name(),
                    size(bytes)
                )
            })
        })
    }
}

/// The private anonymous memory that a process had at the attach, if it began during the recording.
fn taken_before_attach(member: &Member<'_>) -> Option<u64> {
    let first = member.part.record.ledgers.first().filter(|_| member.part.born() > 0)?;
    let mapped = [Owner::Files, Owner::SharedMemory].map(|owner| first.holding(owner).resident);
    Some(mapped.into_iter().chain([first.copy_on_write]).fold(first.rss, u64::saturating_sub))
}
