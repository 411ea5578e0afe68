//! Decides which findings are news, so that the log has each one once.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use memsampler_analysis::brief::BriefFinding;
use memsampler_analysis::findings::{Confidence, Kind};

/// A program with ever new culprits gets no more lines than this.
const MAX_PER_PROCESS: usize = 32;
/// A finding about a cgroup or the machine is news again after it has been away for this long.
const SHARED_MEMORY: Duration = Duration::from_secs(3600);

/// Whose findings they are.
#[derive(Clone, Copy)]
pub(super) struct Place<'a, Id> {
    pub(super) process: Id,
    /// The cgroup whose limit it is under, if there is one.
    pub(super) cgroup: Option<&'a str>,
}

/// What makes two findings of one process the same. Their sizes and words change all the time.
#[derive(PartialEq)]
struct Identity {
    kind: Kind,
    culprit: Option<String>,
    holder: Option<String>,
}

impl Identity {
    fn of(finding: &BriefFinding) -> Self {
        Self { kind: finding.kind, culprit: finding.culprit.clone(), holder: finding.holder.clone() }
    }

    /// Whether `later` names nothing new. A finding may lose its culprit when the probes move on.
    fn covers(&self, later: &Self) -> bool {
        let is_known = |known: &Option<String>, name: &Option<String>| name.is_none() || name == known;
        let has_same_culprit = later.culprit.is_some() && later.culprit == self.culprit;
        self.kind == later.kind
            && (has_same_culprit || is_known(&self.culprit, &later.culprit) && is_known(&self.holder, &later.holder))
    }
}

#[derive(Default)]
struct ProcessNews {
    logged: Vec<Identity>,
    /// The findings of the last judgement that were not logged, and since when each has been there.
    pending: Vec<(Identity, Instant)>,
}

pub(super) struct FindingNews<Id> {
    processes: HashMap<Id, ProcessNews>,
    /// When each logged finding about a cgroup or the machine was last seen.
    shared: HashMap<(Option<String>, &'static str), Instant>,
}

impl<Id> Default for FindingNews<Id> {
    fn default() -> Self {
        Self { processes: HashMap::new(), shared: HashMap::new() }
    }
}

impl<Id: Copy + Eq + Hash> FindingNews<Id> {
    /// Takes a process's present findings, and returns those to log: the new ones that are certain, or that have been
    /// there for `patience`. A warm-up's are gone by then.
    pub(super) fn take<'a>(
        &mut self,
        place: Place<'_, Id>,
        findings: &'a [BriefFinding],
        patience: Duration,
        now: Instant,
    ) -> Vec<&'a BriefFinding> {
        self.shared.retain(|_, seen| now - *seen < SHARED_MEMORY);
        let process = self.processes.entry(place.process).or_default();
        let was_pending = std::mem::take(&mut process.pending);
        let mut news = Vec::new();
        for finding in findings {
            let identity = Identity::of(finding);
            let shared_key = finding.kind.is_shared().then(|| (place.cgroup.map(str::to_owned), finding.kind.name()));
            let is_logged = match &shared_key {
                Some(key) => self.shared.get_mut(key).map(|seen| *seen = now).is_some(),
                None => {
                    process.logged.len() >= MAX_PER_PROCESS || process.logged.iter().any(|one| one.covers(&identity))
                }
            };
            if is_logged {
                continue;
            }
            let since = was_pending.iter().find(|(one, _)| *one == identity).map_or(now, |&(_, since)| since);
            if finding.confidence < Confidence::High && now - since < patience {
                process.pending.push((identity, since));
                continue;
            }
            match shared_key {
                Some(key) => _ = self.shared.insert(key, now),
                None => process.logged.push(identity),
            }
            news.push(finding);
        }
        news
    }

    pub(super) fn forget(&mut self, process: Id) {
        self.processes.remove(&process);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn finding(kind: Kind, confidence: Confidence, culprit: Option<&str>) -> BriefFinding {
        let culprit = culprit.map(str::to_owned);
        let summary = String::new();
        BriefFinding { kind, confidence, bytes: 1, rate: None, culprit, holder: None, summary, advice: String::new() }
    }

    /// How many lines each of these judgements gets. They are a minute apart, and each names its process.
    fn lines<const N: usize>(judgements: [(u32, Option<BriefFinding>); N]) -> [usize; N] {
        let mut news = FindingNews::default();
        let mut now = Instant::now();
        judgements.map(|(process, finding)| {
            now += MINUTE;
            news.take(Place { process, cgroup: Some("/pod") }, finding.as_slice(), MINUTE, now).len()
        })
    }

    #[test]
    fn a_finding_is_logged_once_and_again_only_with_a_new_culprit() {
        let leak = |culprit| Some(finding(Kind::NativeLeak, Confidence::High, culprit));
        let keep = || leak(Some("keep"));
        let judgements = [(1, leak(None)), (1, keep()), (1, None), (1, keep()), (1, leak(None)), (2, keep())];
        assert_eq!(lines(judgements), [1, 1, 0, 0, 0, 1]);
    }

    #[test]
    fn an_uncertain_finding_must_last() {
        let leak = || Some(finding(Kind::NativeLeak, Confidence::Medium, None));
        assert_eq!(lines([(1, leak()), (1, None), (1, leak()), (1, leak()), (1, leak())]), [0, 0, 0, 1, 0]);
    }

    #[test]
    fn a_full_cgroup_is_logged_for_only_one_of_its_processes() {
        let full = || Some(finding(Kind::HighMemoryLoad, Confidence::High, None));
        assert_eq!(lines([(1, full()), (2, full()), (3, full())]), [1, 0, 0]);
    }
}
