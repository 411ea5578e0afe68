//! A leak that is spread so thinly over the workers that only their sum counts.

use super::alike::{self, Found};
use super::member::Member;
use crate::findings::{Assessment, Unexplained, Verdict};

/// One worker's growth that is too small for a finding. The fields are those of [`crate::findings::MinorLeak`].
pub(super) struct Share<'a> {
    pub(super) found: Found<'a>,
    pub(super) threshold: Option<i64>,
    pub(super) unexplained: Option<(Unexplained, i64)>,
    pub(super) next_steps: Vec<String>,
}

impl<'a> AsRef<Found<'a>> for Share<'a> {
    fn as_ref(&self) -> &Found<'a> {
        &self.found
    }
}

/// Adds each share to the group of findings that it is like, and makes new groups of those that are large together.
///
/// The verdicts of the members and their `assessments` are brought up to date.
pub(super) fn add<'a>(
    shares: Vec<Share<'a>>,
    groups: &mut Vec<Vec<Found<'a>>>,
    members: &mut [Member<'_>],
    assessments: &mut [Assessment],
) {
    let mut rest = Vec::new();
    for share in shares {
        let is_its_leak = |group: &&mut Vec<Found<'_>>| {
            group.first().is_some_and(|first| first.finding.rate.is_some()) && alike::takes(group, &share.found)
        };
        match groups.iter_mut().find(is_its_leak) {
            Some(group) => group.push(promoted(share, members, assessments)),
            None => rest.push(share),
        }
    }
    for together in alike::sort_into_groups(rest).into_iter().filter(|together| together.len() > 1) {
        let bytes = together.iter().map(|share| share.found.finding.bytes).fold(0, i64::saturating_add);
        if together.iter().filter_map(|share| share.threshold).any(|threshold| bytes >= threshold) {
            groups.push(together.into_iter().map(|share| promoted(share, members, assessments)).collect());
            continue;
        }
        for Share { found, unexplained, .. } in together {
            if let Some((growth, _)) = unexplained.filter(|&(_, threshold)| bytes >= threshold) {
                leave_unexplained(growth, &mut members[found.member], &mut assessments[found.member]);
            }
        }
    }
}

/// Makes the share a finding of its member.
fn promoted<'a>(share: Share<'a>, members: &mut [Member<'_>], assessments: &mut [Assessment]) -> Found<'a> {
    let member = &mut members[share.found.member];
    if member.verdict != Verdict::Problem {
        member.verdict = Verdict::Problem;
        member.headline = "Problem: it has a small share of a leak that other processes have too.".to_owned();
        assessments[share.found.member].next_steps = share.next_steps;
    }
    share.found
}

fn leave_unexplained(growth: Unexplained, member: &mut Member<'_>, assessment: &mut Assessment) {
    if member.verdict == Verdict::Healthy {
        member.verdict = Verdict::Unexplained;
        member.headline = format!("Unexplained: {}", growth.summary);
        assessment.next_steps = vec![format!("To settle it: {}", growth.command)];
        assessment.unexplained = Some(growth);
    }
}
