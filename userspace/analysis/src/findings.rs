//! What is wrong, with the evidence and what to do. `docs/reference/findings.md` gives each rule and its thresholds.
//!
//! Every rule reads the same [`Evidence`], and claims the bytes that it explains, so that later rules leave them alone.
//! To add a rule, write a function in the file of its [`Kind`], test it there, and add it to `RULES`.

mod allocator_retention;
mod by_products;
mod causes;
mod cgroup_charge;
mod code_growth;
pub(crate) mod copy_on_write;
mod drain;
mod evidence;
mod fillers;
mod finalizer_backlog;
mod finalizer_blocked;
mod finding;
mod forecast;
mod gc_fragmentation;
mod gc_heap;
mod gc_not_run;
mod gc_retention;
mod growth;
mod held;
mod high_memory_load;
mod kernel_memory;
mod managed_leak;
mod map_count;
mod minor_leak;
mod native_leak;
mod next_steps;
mod page_cache;
mod piles;
pub(crate) mod process_growth;
pub(crate) mod ranking;
mod series;
mod suspects;
mod thread_growth;
mod unexplained;
mod verdict;

use crate::groups::Group;
use crate::rows::Sum;
use crate::view::View;
pub use copy_on_write::Unsharing;
use evidence::Evidence;
pub use finding::{Confidence, Finding, Kind, Subject, claimed};
pub use forecast::Forecast;
pub(crate) use minor_leak::MinorLeak;
pub use unexplained::Unexplained;
pub use verdict::Verdict;

/// Takes the evidence and what the rules above have found.
type Rule = fn(&Evidence<'_>, &[Finding]) -> Vec<Finding>;

/// Every rule. The more specific a cause is, the earlier its rule comes.
const RULES: &[Rule] = &[
    finalizer_blocked::find,
    code_growth::find,
    thread_growth::find,
    finalizer_backlog::find,
    managed_leak::find,
    native_leak::sampled::find,
    native_leak::looked::find,
    native_leak::counted::find,
    native_leak::mappings::find,
    gc_not_run::find,
    gc_fragmentation::find,
    gc_retention::find,
    allocator_retention::find,
    page_cache::find,
    kernel_memory::find,
    map_count::find,
    high_memory_load::find,
];

/// All that the rules make of a view.
pub struct Assessment {
    /// What it comes to.
    pub verdict: Verdict,
    /// The verdict in words.
    pub headline: String,
    /// What else a reader of the findings should know: growth that they leave out, or a large holder.
    pub remark: Option<String>,
    /// The most important comes first, and a cause before its symptom.
    pub findings: Vec<Finding>,
    /// The largest growth that no finding claims.
    pub unexplained: Option<Unexplained>,
    /// What would tell more, as sentences that end in a command.
    pub next_steps: Vec<String>,
}

/// Runs every rule.
pub fn assess(view: &View<'_>) -> Assessment {
    judge(&Evidence::of(view))
}

/// The same for one of several processes, with the growth that is a leak only if others show it too.
pub(crate) fn assess_worker(view: &View<'_>) -> (Assessment, Option<MinorLeak>) {
    let evidence = Evidence::of(view);
    let assessment = judge(&evidence);
    let is_shown = |leak: &MinorLeak| leak.finding.culprit.as_ref().is_none_or(|group| is_mostly_shown(view, group));
    let minor_leak =
        minor_leak::find(&evidence, &assessment.findings, assessment.unexplained.as_ref()).filter(is_shown);
    (assessment, minor_leak)
}

fn judge(evidence: &Evidence<'_>) -> Assessment {
    let view = evidence.view;
    let mut found = Vec::new();
    for rule in RULES {
        found.extend(rule(evidence, &found));
    }
    let unexplained = unexplained::find(evidence, &found);
    // A rule that starts from the ledger picks its culprit among all stacks, so that hiding the culprit does not put
    // the blame on another. If the query hides that culprit, the finding is dropped here.
    found.retain(|finding| finding.culprit.as_ref().is_none_or(|group| is_mostly_shown(view, group)));
    let findings = ranking::ranked(causes::merged(view, found));
    let (verdict, headline) = verdict::of(evidence, &findings, unexplained.as_ref());
    let next_steps = next_steps::of(evidence, verdict, &findings, unexplained.as_ref());
    let remark = verdict::remark(evidence, &findings, unexplained.as_ref());
    Assessment { verdict, headline, remark, findings, unexplained, next_steps }
}

fn is_mostly_shown(view: &View<'_>, group: &Group) -> bool {
    let hidden: Sum = group.rows.iter().filter(|row| !view.selects(row)).map(|row| row.sum).collect();
    if group.sum.value > 0 { hidden.value <= group.sum.value / 2 } else { view.shows(group.stack()) }
}
