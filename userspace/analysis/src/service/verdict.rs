//! The one verdict of a service.

use memsampler_facts::units;

use super::member::{Member, Site};
use crate::findings::copy_on_write::{self, Unsharing};
use crate::findings::{Assessment, Finding, Unexplained, Verdict, process_growth, ranking};
use crate::view::View;

/// The member whose own words stand for the service: the one with the most growth that nothing explains.
pub(super) fn most_unexplained(members: &[Member<'_>], assessments: &[Assessment]) -> Option<usize> {
    let growth = |index: usize| assessments[index].unexplained.as_ref().map_or(0, |growth| growth.bytes);
    let open = (0..members.len()).filter(|&index| members[index].verdict == Verdict::Unexplained);
    let open = open.filter(|&index| members[index].matters_among(members));
    open.max_by_key(|&index| (members[index].was_oom_killed(), growth(index), members[index].sizes()[1]))
}

/// What the verdict is made of.
pub(super) struct Grounds<'g> {
    /// The view of all processes together.
    pub(super) view: &'g View<'g>,
    pub(super) members: &'g [Member<'g>],
    /// The member whose cgroup `view` has.
    pub(super) featured: usize,
    /// Each member's own, without its findings.
    pub(super) assessments: Vec<Assessment>,
    /// The joined findings.
    pub(super) findings: Vec<Finding>,
    /// The number of processes over time.
    pub(super) counts: &'g [(u64, i64)],
}

pub(super) fn assess(grounds: Grounds<'_>) -> Assessment {
    let Grounds { view, members, featured, mut assessments, mut findings, counts } = grounds;
    let (unsharing, copiers) = unsharing(members, members[featured].site());
    let copy_finding = copy_on_write::find(view, unsharing, copiers.clone());
    let harmless = copiers.first().filter(|_| unsharing.is_notable() && copy_finding.is_none());
    let harmless = harmless.map(|&pid| unsharing.describe(pid));
    findings.extend(copy_finding);
    let findings = ranking::ranked(findings);

    let open = most_unexplained(members, &assessments);
    let first_pid = findings.first().and_then(|finding| finding.pids.first());
    let culpable = members.iter().position(|member| Some(&member.process.pid) == first_pid);
    // After one look, the next step is to record the whole service.
    let adviser = culpable.or(open).filter(|_| !view.recording.header.is_snapshot).unwrap_or(0);
    let mut next_steps = assessments.get(adviser).map(|own| own.next_steps.clone()).unwrap_or_default();

    let mut open_words = open.map(|index| in_member(&members[index]) + &others_too(members, &assessments, index));
    let mut unexplained = open.and_then(|index| assessments[index].unexplained.take());
    // A folder has only a part of each service's processes, and not every exit.
    if open.is_none() && !view.recording.header.is_from_folder {
        unexplained = process_growth::find(view, counts);
        open_words = unexplained.as_ref().map(|growth: &Unexplained| growth.summary.clone());
        let to_settle = unexplained.iter().map(|growth| format!("To settle it: {}", growth.command));
        next_steps.extend(to_settle.filter(|_| findings.is_empty()));
    }

    let (verdict, mut headline) = match &open_words {
        _ if !findings.is_empty() => {
            (Verdict::Problem, format!("Problem: {}.", units::plural(findings.len(), "finding")))
        }
        Some(words) => (Verdict::Unexplained, format!("Unexplained: {words}")),
        None => calm(view, members),
    };
    let mut remark = None;
    if findings.is_empty() {
        headline.extend(harmless.map(|sentences| format!(" {sentences}")));
    } else {
        let own = culpable.and_then(|index| assessments[index].remark.take());
        remark = [own, open_words, harmless].into_iter().flatten().reduce(|one, next| format!("{one} {next}"));
    }
    next_steps.retain(|_| verdict != Verdict::Healthy);
    Assessment { verdict, headline, remark, findings, unexplained, next_steps }
}

/// What the living at `site` have copied together, and their pids, the one with the most first.
fn unsharing(members: &[Member<'_>], site: Site<'_>) -> (Unsharing, Vec<u32>) {
    let copies = |member: &&Member<'_>| member.unsharing.copied > 0 && !member.has_exited && member.site() == site;
    let mut copiers = Vec::from_iter(members.iter().filter(copies));
    copiers.sort_by_key(|member| std::cmp::Reverse(member.unsharing.copied));
    let sum = copiers.iter().map(|member| member.unsharing).fold(Unsharing::default(), Unsharing::plus);
    let largest = copiers.first().map_or(0, |member| member.unsharing.copied);
    copiers.retain(|member| member.unsharing.copied >= largest / 10);
    (sum, copiers.iter().map(|member| member.process.pid).collect())
}

/// A member's headline, with its name in place of the verdict's.
fn in_member(member: &Member<'_>) -> String {
    let words = member.headline.split_once(": ").map_or(&*member.headline, |(_, words)| words);
    format!("in {}, {words}", member.name())
}

/// Says so if further living members have growth that nothing explains, as a sentence with a space before it.
fn others_too(members: &[Member<'_>], assessments: &[Assessment], first: usize) -> String {
    let is_open = |member: &Member<'_>| member.verdict == Verdict::Unexplained && !member.has_exited;
    let others = (0..members.len()).filter(|&index| index != first && is_open(&members[index]));
    let grown = Vec::from_iter(others.filter_map(|index| Some(assessments[index].unexplained.as_ref()?.bytes)));
    if grown.is_empty() {
        return String::new();
    }
    let bytes = units::size(grown.iter().copied().fold(0, i64::saturating_add));
    format!(" {} more of the processes grew too, by {bytes} together.", units::count(grown.len()))
}

/// The verdict where nothing is wrong. Processes that came late or left early do not keep the rest from being healthy.
fn calm(view: &View<'_>, members: &[Member<'_>]) -> (Verdict, String) {
    if members.iter().all(|member| member.verdict != Verdict::Healthy) {
        let waiting = members.iter().find(|member| member.verdict == Verdict::TooShort);
        let fallback = || "Cannot tell: the processes that grew have exited.".to_owned();
        return (Verdict::TooShort, waiting.map_or_else(fallback, |member| member.headline.clone()));
    }
    let mut headline = format!("Healthy: no process kept growing in {}. No findings.", units::time(view.length()));
    let new = members.iter().filter(|member| member.verdict == Verdict::TooShort && !member.has_exited).count();
    if new > 0 {
        headline += &format!(" {} of them came too late to show a trend.", units::count(new));
    }
    (Verdict::Healthy, headline)
}
