//! All that a report on a service shows.

use std::cmp::Reverse;

use memsampler_facts::units;
use memsampler_recording::Recording;
use memsampler_recording::schema::Metric;

use super::alike::{self, Found};
use super::member::{Member, Part};
use super::spread::{self, Share};
use super::verdict::{self, Grounds};
use super::{merge, totals};
use crate::descriptions;
use crate::findings::copy_on_write::Unsharing;
use crate::findings::{self, Assessment, Finding, MinorLeak, Verdict};
use crate::metrics::metric_name;
use crate::query::{Query, QueryError};
use crate::view::View;

/// The most pids that a finding's title lists.
const MAX_PIDS: usize = 4;

/// The processes of a recording that has several.
pub struct ServiceView<'a> {
    main: &'a Recording,
    query: &'a Query,
    /// For the main process, if the query leaves it out.
    plain_query: Query,
    sum: Recording,
    /// The processes that the query asks for, in the order in which they were attached to.
    pub members: Vec<Member<'a>>,
    featured: usize,
    /// The verdict of all. The stacks of its findings are in the tables of [`Self::sum`].
    pub assessment: Assessment,
}

impl<'a> ServiceView<'a> {
    /// `None` for the recording of a single process.
    pub fn of(recording: &'a Recording, query: &'a Query) -> Result<Option<Self>, QueryError> {
        let parts = Part::all_of(recording);
        if parts.len() < 2 {
            return Ok(None);
        }
        let mut members: Vec<Member<'a>> = parts.iter().filter_map(|&part| Member::new(part, query)).collect();
        let Judgements { mut assessments, found, mut shares } = judge_each(&mut members)?;
        let mut groups = alike::group(found);
        shares.retain(|share| members[share.found.member].matters_among(&members));
        spread::add(shares, &mut groups, &mut members, &mut assessments);
        name_findings(&mut members, &groups);

        let nobody = || QueryError("no process was followed under that pid or at that time; change the options".into());
        let featured = featured(&members, &assessments, &groups).ok_or_else(nobody)?;
        let totals = totals::of(&parts, members[featured].part);
        let firsts = groups.iter_mut().filter_map(|group| group.first_mut());
        let mut shown: Vec<_> = firsts.map(|found| (members[found.member].part, &mut found.finding)).collect();
        let sum = merge::merge(&parts, members[featured].part, totals.ledgers, &mut shown).ok_or_else(nobody)?;

        let view = View::new(&sum, query)?;
        let join = |group: Vec<Found<'_>>| {
            // The sum has the cgroup of the featured process.
            let first = &members[group.first()?.member];
            let elsewhere = if first.site() == members[featured].site() { None } else { first.view().ok() };
            alike::join(group, elsewhere.as_ref().unwrap_or(&view))
        };
        let findings = groups.into_iter().filter_map(join).collect();
        let counts = &totals.counts;
        let grounds = Grounds { view: &view, members: &members, featured, assessments, findings, counts };
        let assessment = verdict::assess(grounds);
        Ok(Some(Self { main: recording, query, plain_query: Query::default(), sum, members, featured, assessment }))
    }

    /// All processes added up. The runtime, the collections and the heaps in it are those of [`Self::featured`].
    pub fn sum(&self) -> Result<View<'_>, QueryError> {
        View::new(&self.sum, self.query)
    }

    /// The sums alone, for a comparison with another run, in which another process may be featured.
    pub fn comparable(&self) -> Recording {
        let mut sum = self.sum.clone();
        sum.processes.values_mut().for_each(|record| record.contents.clear());
        sum
    }

    /// The process that was named.
    pub fn main(&self) -> Result<View<'_>, QueryError> {
        let member = self.members.first().filter(|member| std::ptr::eq(member.part.recording, self.main));
        member.map_or_else(|| View::new(self.main, &self.plain_query), Member::view)
    }

    /// The process that a report shows in detail: the one that most is wrong with, or else the largest.
    pub fn featured(&self) -> &Member<'a> {
        &self.members[self.featured]
    }

    /// The members in the order of a table, where those that matter most come first.
    pub fn rows(&self) -> Vec<&Member<'a>> {
        let mut rows: Vec<&Member<'a>> = self.members.iter().collect();
        rows.sort_by_key(|member| Reverse(member.prominence()));
        rows
    }

    /// What follows the main process's name in a title. `sum` is the view of [`Self::sum`].
    pub fn circumstances(&self, sum: &View<'_>) -> String {
        let more = Part::all_of(self.main).len() - 1;
        let noun = if more == 1 { "process" } else { "processes" };
        let place = match &*self.main.header.cgroup {
            _ if self.main.header.is_from_folder => " in an agent's folder".to_owned(),
            "" => String::new(),
            cgroup => format!(" in {cgroup}"),
        };
        let pid = sum.record.process.pid;
        format!("(pid {pid}) and {} more {noun}{place}, {}", units::count(more), descriptions::period(sum))
    }

    /// The processes that a finding names, such as `gunicorn (pid 812)` or `pids 812, 813, 814, 815 and 4 more`.
    pub fn whereabouts(&self, finding: &Finding) -> String {
        let only = self.members.iter().find(|member| finding.pids == [member.process.pid]);
        only.map(Member::name).unwrap_or_else(|| {
            let listed: Vec<String> = finding.pids.iter().take(MAX_PIDS).map(u32::to_string).collect();
            let more = finding.pids.len().saturating_sub(MAX_PIDS);
            let more = if more > 0 { format!(" and {} more", units::count(more)) } else { String::new() };
            format!("pids {}{more}", listed.join(", "))
        })
    }

    /// Says so if the stacks of `metric` count a shared page more than once.
    pub fn metric_note(&self, metric: Metric) -> Option<String> {
        matches!(metric, Metric::Resident | Metric::Committed | Metric::Reserved).then(|| {
            let name = metric_name(metric);
            format!("the stacks of {name} add up all processes, so a page that several map counts for each")
        })
    }

    /// What a reader should know beyond the caveats of the sums, in sentences.
    pub fn caveats(&self) -> Vec<String> {
        let living = || self.members.iter().filter(|member| !member.has_exited);
        let unseen = living().filter(|member| member.part.record.contents.is_empty()).count();
        let looks = (unseen > 0 && unseen < living().count() && !self.main.header.is_from_folder)
            .then(|| format!("Looks take turns, and the heaps of {} of the processes got none.", units::count(unseen)));
        let metric = self.query.metric.and_then(|metric| self.metric_note(metric));
        looks.into_iter().chain(metric.map(|note| format!("Note: {note}."))).collect()
    }
}

/// What the rules make of the members, each by itself.
#[derive(Default)]
struct Judgements<'a> {
    /// Each member's, without its findings.
    assessments: Vec<Assessment>,
    found: Vec<Found<'a>>,
    shares: Vec<Share<'a>>,
}

fn judge_each<'a>(members: &mut [Member<'a>]) -> Result<Judgements<'a>, QueryError> {
    let living: Vec<u32> =
        members.iter().filter(|member| !member.has_exited).map(|member| member.process.pid).collect();
    let mut all = Judgements::default();
    for (index, member) in members.iter_mut().enumerate() {
        let view = member.view()?;
        let (mut assessment, minor_leak) = findings::assess_worker(&view);
        let found = |finding| Found::new(index, member, &view, finding);
        all.found.extend(assessment.findings.drain(..).map(found));
        if let Some(MinorLeak { finding, threshold, unexplained, next_steps }) = minor_leak {
            all.shares.push(Share { found: found(finding), threshold, unexplained, next_steps });
        }
        let has_parent = living.contains(&member.process.parent);
        member.unsharing = if has_parent { Unsharing::of(&view) } else { Unsharing::default() };
        member.verdict = assessment.verdict;
        member.headline.clone_from(&assessment.headline);
        all.assessments.push(assessment);
    }
    Ok(all)
}

/// Enters in each member the kinds of the findings that name it.
fn name_findings(members: &mut [Member<'_>], groups: &[Vec<Found<'_>>]) {
    for found in groups.iter().flatten() {
        let kinds = &mut members[found.member].kinds;
        kinds.extend(Some(found.finding.kind).filter(|kind| !kinds.contains(kind)));
    }
    for member in members.iter_mut().filter(|member| member.verdict == Verdict::Problem && member.kinds.is_empty()) {
        member.verdict = Verdict::TooShort;
        member.headline = "Cannot tell yet: all that is wrong with it came from its parent.".to_owned();
    }
}

fn featured(members: &[Member<'_>], assessments: &[Assessment], groups: &[Vec<Found<'_>>]) -> Option<usize> {
    let bytes = |group: &&Vec<Found<'_>>| group.iter().map(|found| found.finding.bytes).fold(0, i64::saturating_add);
    let culpable = groups.iter().max_by_key(bytes).and_then(|group| group.first()).map(|found| found.member);
    let largest = || {
        let looked_at = |member: &Member<'_>| !member.part.record.contents.is_empty();
        (0..members.len()).max_by_key(|&index| (looked_at(&members[index]), members[index].prominence()))
    };
    culpable.or_else(|| verdict::most_unexplained(members, assessments)).or_else(largest)
}
