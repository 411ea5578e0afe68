//! What is wrong, with the evidence and what to do. `docs/reference/findings.md` gives each rule and its thresholds.
//!
//! To add a rule, write a function in the file of its [`Kind`], test it there, and add it to `RULES`.

mod allocator_retention;
mod code_growth;
mod finalizer_backlog;
mod finalizer_blocked;
mod finding;
mod gc_fragmentation;
mod gc_heap;
mod gc_not_run;
mod gc_retention;
mod growth;
mod high_memory_load;
mod managed_leak;
mod map_count;
mod native_leak;
mod next_steps;
mod page_cache;
mod ranking;
mod runtime_growth;
mod suspects;
mod thread_growth;

use crate::groups::Group;
use crate::rows::Sum;
use crate::view::View;
pub use finding::{Confidence, Finding, Kind};
pub use next_steps::next_steps;

enum Rule {
    /// Looks only at the recording.
    Independent(fn(&View<'_>) -> Option<Finding>),
    /// Also looks at what the rules above it found, so as not to report the same memory twice.
    Dependent(fn(&View<'_>, &[Finding]) -> Vec<Finding>),
}

/// Every rule, in the order in which they run. That order also decides between findings of equal rank.
const RULES: &[Rule] = &[
    Rule::Independent(code_growth::find),
    Rule::Independent(thread_growth::find),
    Rule::Independent(finalizer_blocked::find),
    // This one also reports `finalizer-backlog`, which looks like a leak until a GC has run.
    Rule::Dependent(native_leak::malloc::find),
    Rule::Dependent(native_leak::mappings::find_anonymous),
    Rule::Independent(native_leak::mappings::find_shared),
    Rule::Independent(managed_leak::find),
    Rule::Dependent(gc_not_run::find),
    Rule::Independent(gc_fragmentation::find),
    Rule::Independent(gc_retention::find),
    Rule::Independent(allocator_retention::find),
    Rule::Independent(page_cache::find),
    Rule::Independent(map_count::find),
    Rule::Independent(high_memory_load::find),
];

/// Runs every rule. The most important finding comes first, and a cause before its symptom.
pub fn findings(view: &View<'_>) -> Vec<Finding> {
    let mut found = Vec::new();
    for rule in RULES {
        match rule {
            Rule::Independent(find) => found.extend(find(view)),
            Rule::Dependent(find) => found.extend(find(view, &found)),
        }
    }
    // A rule that starts from the ledger picks its culprit among all stacks, so that hiding the culprit does not put
    // the blame on another. If the query hides that culprit, the finding is dropped here.
    found.retain(|finding| finding.culprit.as_ref().is_none_or(|group| is_mostly_shown(view, group)));
    ranking::ranked(found)
}

fn is_mostly_shown(view: &View<'_>, group: &Group) -> bool {
    let hidden: Sum = group.rows.iter().filter(|row| !view.selects(row)).map(|row| row.sum).collect();
    if group.sum.value > 0 { hidden.value <= group.sum.value / 2 } else { view.shows(group.stack()) }
}
