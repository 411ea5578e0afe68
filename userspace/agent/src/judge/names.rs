//! Keeps a finding's culprit and holder for as long as the finding lasts.
//!
//! They come from looks and from probes, at which the processes take turns. A history may have neither by now.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Instant;

use memsampler_analysis::brief::BriefFinding;
use memsampler_analysis::findings::Confidence;
use memsampler_facts::units;

fn is_named(finding: &BriefFinding) -> bool {
    finding.culprit.is_some() || finding.holder.is_some()
}

/// For each process, the latest finding of each kind that was certain and had a name, and when that was.
pub(super) struct KnownNames<Id>(HashMap<Id, Vec<(BriefFinding, Instant)>>);

impl<Id> Default for KnownNames<Id> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<Id: Eq + Hash> KnownNames<Id> {
    /// Takes a process's present findings, and gives the only one of a kind its earlier names if it has none.
    pub(super) fn complete(&mut self, process: Id, findings: &mut [BriefFinding], now: Instant) {
        let mut known = self.0.remove(&process).unwrap_or_default();
        let kinds = Vec::from_iter(findings.iter().map(|finding| finding.kind));
        let is_only_one = |kind| kinds.iter().filter(|&&other| other == kind).count() == 1;
        // A finding that comes after a gap may have another cause.
        known.retain(|(earlier, _)| is_only_one(earlier.kind));
        for finding in findings.iter_mut().filter(|finding| is_only_one(finding.kind)) {
            let index = known.iter().position(|(earlier, _)| earlier.kind == finding.kind);
            let earlier = index.map(|index| known.swap_remove(index));
            if is_named(finding) {
                known.extend((finding.confidence == Confidence::High).then(|| (finding.clone(), now)));
            } else if let Some((earlier, seen_at)) = earlier {
                let age = units::time(now.duration_since(seen_at).as_nanos() as u64);
                finding.summary += &format!(" Its names are those of {age} ago, and it has lasted since.");
                finding.culprit.clone_from(&earlier.culprit);
                finding.holder.clone_from(&earlier.holder);
                finding.advice.clone_from(&earlier.advice);
                known.push((earlier, seen_at));
            }
        }
        if !known.is_empty() {
            self.0.insert(process, known);
        }
    }

    pub(super) fn forget(&mut self, process: Id) {
        self.0.remove(&process);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use memsampler_analysis::findings::Kind;

    use super::*;

    fn leak(confidence: Confidence, holder: Option<&str>) -> BriefFinding {
        BriefFinding {
            kind: Kind::ManagedLeak,
            confidence,
            bytes: 1,
            rate: None,
            culprit: None,
            holder: holder.map(str::to_owned),
            summary: String::new(),
            advice: String::new(),
        }
    }

    /// The findings of the last of these judgements, which are ten minutes apart.
    fn last_of<const N: usize>(judgements: [Vec<BriefFinding>; N]) -> Vec<BriefFinding> {
        let mut names = KnownNames::default();
        let mut now = Instant::now();
        let mut last = Vec::new();
        for findings in judgements {
            now += Duration::from_secs(600);
            last = findings;
            names.complete(1, &mut last, now);
        }
        last
    }

    #[test]
    fn a_finding_keeps_its_holder_while_it_lasts() {
        let unnamed = || vec![leak(Confidence::High, None)];
        let last = last_of([vec![leak(Confidence::High, Some("sessions"))], unnamed(), unnamed()]);
        assert_eq!(last[0].title(), "managed-leak, held by sessions");
        assert!(last[0].summary.contains("20 min ago"), "{}", last[0].summary);
    }

    #[test]
    fn no_name_is_passed_on_over_a_gap_to_a_second_finding_or_from_an_uncertain_one() {
        let named = || leak(Confidence::High, Some("sessions"));
        let unnamed = || leak(Confidence::High, None);
        assert_eq!(last_of([vec![named()], vec![], vec![unnamed()]])[0].holder, None);
        assert_eq!(last_of([vec![named()], vec![named(), unnamed()]])[1].holder, None);
        assert_eq!(last_of([vec![leak(Confidence::Medium, Some("cache"))], vec![unnamed()]])[0].holder, None);
    }
}
