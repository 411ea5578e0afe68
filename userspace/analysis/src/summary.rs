//! A [`View`] as plain data, for a screen that lays it out by itself. All text in it is printable.

mod culprits;
mod inventory;
mod owners;
mod processes;
mod text;

use memsampler_recording::schema::Metric;

use crate::descriptions;
use crate::findings::{self, Assessment, Finding, Forecast, Verdict};
use crate::metrics::METRICS;
use crate::query::QueryError;
use crate::service::ServiceView;
use crate::view::View;
pub use culprits::{Culprit, Culprits, Order, Stack};
pub use inventory::{HolderRow, Inventory, Origin, PathRow, TypeRow};
pub use owners::{Holder, RATE_WINDOW, TREND_POINTS};
pub use processes::ProcessRow;
use text::{clean, lines_of};

/// All that a view says, with the stacks of one metric.
#[derive(Debug, Clone)]
pub struct Summary {
    /// The process's name.
    pub comm: String,
    /// Its pid.
    pub pid: u32,
    /// Its runtime, or nothing.
    pub runtime: String,
    /// Nanoseconds in the view.
    pub length: u64,
    /// The processes, those that matter most first. It is empty for one alone.
    pub processes: Vec<ProcessRow>,
    /// Among several, the process whose heaps are shown.
    pub featured: Option<String>,
    /// The owners that matter, largest first.
    pub owners: Vec<Holder>,
    /// The sum of all owners.
    pub rss: Option<Holder>,
    /// The cgroup's usage and limit, in words.
    pub cgroup: Option<String>,
    /// What it all comes to.
    pub verdict: Verdict,
    /// The verdict in words.
    pub headline: String,
    /// Most important first.
    pub findings: Vec<Diagnosis>,
    /// What was lost or estimated.
    pub caveats: Vec<String>,
    /// Events and stacks that did not fit the ring.
    pub lost: u64,
    /// Resident bytes of malloc's that the last census could not read, and counts as `unknown`.
    pub unread: u64,
    /// The metrics that were recorded, the most telling first.
    pub metrics: Vec<Metric>,
    /// Who is charged with the query's metric.
    pub culprits: Culprits,
    /// What the heaps hold. It is left for the caller to fill, since it is dear and seldom on the screen.
    pub inventory: Option<Inventory>,
}

/// A finding.
#[derive(Debug, Clone)]
pub struct Diagnosis {
    /// Such as `native-leak`.
    pub kind: &'static str,
    /// The bytes that it explains.
    pub bytes: i64,
    /// `low`, `medium` or `high`.
    pub confidence: &'static str,
    /// The processes that it names, if there are several to choose from.
    pub whereabouts: Option<String>,
    /// What was seen.
    pub summary: String,
    /// What to do.
    pub advice: String,
    /// The frame to look at, if it has a stack.
    pub culprit: Option<String>,
    /// The path to the memory from the root that holds it, if one does.
    pub holder: Vec<String>,
    /// The lines of its stack, as [`crate::outline::lines`] gives them.
    pub stack: Vec<String>,
}

fn diagnosis(view: &View<'_>, finding: &Finding) -> Diagnosis {
    let held = finding.subject.iter().filter(|subject| subject.is_held());
    Diagnosis {
        kind: finding.kind.name(),
        bytes: finding.bytes,
        confidence: finding.confidence.name(),
        whereabouts: None,
        summary: clean(&finding.summary),
        advice: clean(&finding.advice),
        culprit: finding.blamed(view.tables).map(clean),
        holder: held.flat_map(|subject| &subject.holder).map(|step| clean(step)).collect(),
        stack: finding.culprit.as_ref().map(|group| lines_of(view, group.stack())).unwrap_or_default(),
    }
}

/// The time left comes first, since a narrow screen cuts the line.
fn cgroup(view: &View<'_>) -> Option<String> {
    let state = descriptions::cgroup(view.ledgers().last()?)?;
    let time_left = Forecast::of(view).and_then(|forecast| forecast.describe());
    Some(time_left.map(|left| left + "; ").unwrap_or_default() + &state)
}

fn metrics(view: &View<'_>) -> Vec<Metric> {
    let first = [Metric::MallocLive, Metric::Resident, Metric::GcAlloc, Metric::Events, Metric::Cpu];
    let others = METRICS.iter().map(|row| row.0).filter(|metric| !first.contains(metric));
    let follows_finalizers = view.runtime().finalizers.is_some_and(|advice| !advice.finalized_types.is_empty());
    let applies = |metric| metric != Metric::MallocFinalized || follows_finalizers;
    first.into_iter().chain(others).filter(|&metric| view.has(metric) && applies(metric)).collect()
}

impl Summary {
    /// Lists at most `limit` culprits, the first in `order`.
    pub fn of(view: &View<'_>, order: Order, limit: usize) -> Self {
        Self::with_assessment(view, &findings::assess(view), order, limit)
    }

    /// The same for all processes of a service together.
    pub fn of_service(service: &ServiceView<'_>, order: Order, limit: usize) -> Result<Self, QueryError> {
        let mut summary = Self::with_assessment(&service.sum()?, &service.assessment, order, limit);
        for (shown, finding) in summary.findings.iter_mut().zip(&service.assessment.findings) {
            shown.whereabouts = Some(clean(&service.whereabouts(finding)));
        }
        summary.caveats.extend(service.caveats());
        summary.rss.iter_mut().for_each(|total| total.name = "total");
        summary.featured = Some(clean(&service.featured().name()));
        Ok(Self { processes: ProcessRow::all_of(service), runtime: String::new(), ..summary })
    }

    fn with_assessment(view: &View<'_>, assessment: &Assessment, order: Order, limit: usize) -> Self {
        let process = &view.record.process;
        let quality = &view.record.quality;
        let (owners, rss) = owners::of(view);
        Self {
            comm: clean(&process.comm),
            pid: process.pid,
            runtime: clean(&process.runtime),
            length: view.length(),
            processes: Vec::new(),
            featured: None,
            owners,
            rss,
            cgroup: cgroup(view),
            verdict: assessment.verdict,
            headline: clean(&assessment.headline),
            findings: assessment.findings.iter().map(|finding| diagnosis(view, finding)).collect(),
            caveats: view.caveats().iter().map(|caveat| clean(caveat)).collect(),
            lost: quality.lost_events.saturating_add(quality.lost_stacks),
            unread: view.ledgers().last().and_then(|ledger| ledger.malloc).map_or(0, |malloc| malloc.unread),
            metrics: metrics(view),
            culprits: Culprits::of(view, order, limit),
            inventory: None,
        }
    }
}
