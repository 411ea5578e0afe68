//! Joins the findings that several processes have in common.

use std::cmp::Reverse;

use memsampler_facts::units::{self, size};
use memsampler_recording::schema::Process;

use super::member::{Member, Site};
use crate::findings::{Finding, Kind};
use crate::view::View;

/// A finding of one process, with what it takes to compare it with another's.
pub(super) struct Found<'a> {
    /// The process, by its place among the members.
    pub(super) member: usize,
    pub(super) finding: Finding,
    process: &'a Process,
    site: Site<'a>,
    blamed: Option<String>,
    /// The sentence in its summary on when the limit is reached, which holds only if it is alone.
    outlook: String,
}

impl<'a> Found<'a> {
    pub(super) fn new(index: usize, member: &Member<'a>, view: &View<'_>, finding: Finding) -> Self {
        let blamed = finding.blamed(view.tables).map(str::to_owned);
        let outlook = finding.rate.map(|rate| view.limit_ahead(rate)).unwrap_or_default();
        Self { member: index, finding, process: member.process, site: member.site(), blamed, outlook }
    }

    /// How much it says of the cause.
    fn clues(&self) -> usize {
        2 * usize::from(self.blamed.is_some()) + usize::from(self.finding.subject.is_some())
    }

    /// Not every process gets samples or looks. Where the two have no clue in common, they must be the same program,
    /// and of about the same size.
    fn is_like(&self, other: &Self) -> bool {
        let [one, two] = [&self.finding, &other.finding];
        if one.kind != two.kind || self.site != other.site {
            return false;
        }
        if let (Some(blamed), Some(other_blamed)) = (&self.blamed, &other.blamed) {
            return blamed == other_blamed;
        }
        if let (Some(subject), Some(other_subject)) = (&one.subject, &two.subject) {
            return subject == other_subject;
        }
        let is_close = one.bytes / 3 <= two.bytes && two.bytes / 3 <= one.bytes;
        is_about_the_cgroup(one.kind) || (self.process.comm == other.process.comm && is_close)
    }
}

impl<'a> AsRef<Found<'a>> for Found<'a> {
    fn as_ref(&self) -> &Found<'a> {
        self
    }
}

/// Whether each process of a cgroup sees the very same bytes.
fn is_about_the_cgroup(kind: Kind) -> bool {
    matches!(kind, Kind::PageCache | Kind::HighMemoryLoad)
}

/// Groups the findings that are the same. The one that says most of the cause comes first in each group.
pub(super) fn group(all: Vec<Found<'_>>) -> Vec<Vec<Found<'_>>> {
    let mut groups = sort_into_groups(all);
    groups.iter_mut().for_each(leave_out_inherited);
    groups
}

/// The same for anything that has a finding, with nothing left out.
pub(super) fn sort_into_groups<'a, T: AsRef<Found<'a>>>(mut all: Vec<T>) -> Vec<Vec<T>> {
    all.sort_by_key(|one| Reverse((one.as_ref().clues(), one.as_ref().finding.bytes)));
    let mut groups: Vec<Vec<T>> = Vec::new();
    for one in all {
        match groups.iter_mut().find(|group| takes(group, one.as_ref())) {
            Some(group) => group.push(one),
            None => groups.push(vec![one]),
        }
    }
    groups
}

/// Whether `found` is like the first of `group`, and its process is not yet in that.
pub(super) fn takes<'a>(group: &[impl AsRef<Found<'a>>], found: &Found<'a>) -> bool {
    group.first().is_some_and(|first| first.as_ref().is_like(found))
        && group.iter().all(|other| other.as_ref().member != found.member)
}

/// A fork copies its parent's lost blocks and idle memory along with the rest. They are the parent's fault, and count
/// once.
fn leave_out_inherited(group: &mut Vec<Found<'_>>) {
    let of_parent = |found: &Found<'_>| {
        let parent = group.iter().find(|other| other.process.pid == found.process.parent)?;
        let is_fork = parent.process.comm == found.process.comm && parent.member != found.member;
        (is_fork && found.finding.rate.is_none() && !is_about_the_cgroup(found.finding.kind))
            .then_some(parent.finding.bytes)
    };
    let mut inherited = Vec::from_iter(group.iter().map(of_parent)).into_iter();
    group.retain_mut(|found| {
        let Some(bytes) = inherited.next().flatten() else { return true };
        let whole = found.finding.bytes;
        found.finding.bytes = whole.saturating_sub(bytes);
        found.finding.bytes > whole / 10
    });
}

/// One finding for a whole group. `limited` is a view that has their cgroup.
pub(super) fn join(group: Vec<Found<'_>>, limited: &View<'_>) -> Option<Finding> {
    let pids: Vec<u32> = group.iter().map(|found| found.process.pid).collect();
    let mut group = group.into_iter();
    let Found { mut finding, outlook, .. } = group.next()?;
    if pids.len() > 1 && !is_about_the_cgroup(finding.kind) {
        for Found { finding: other, .. } in group {
            finding.bytes = finding.bytes.saturating_add(other.bytes);
            finding.rate = finding.rate.into_iter().chain(other.rate).reduce(|one, next| one + next);
            finding.claims.extend(other.claims);
        }
        let rate = finding.rate.map(|rate| format!(" ({}/s)", size(rate as i64))).unwrap_or_default();
        finding.summary = format!(
            "{} That is pid {}. {} processes show the same, with {}{rate} together.{}",
            finding.summary.replace(&outlook, ""),
            pids[0],
            units::count(pids.len()),
            size(finding.bytes),
            finding.rate.filter(|_| !outlook.is_empty()).map(|rate| limited.limit_ahead(rate)).unwrap_or_default()
        );
    }
    Some(Finding { pids, ..finding })
}
