//! What the cgroup is charged for.

use memsampler_analysis::cgroup::{self, CgroupOwner};
use memsampler_analysis::findings::Forecast;
use memsampler_analysis::{View, descriptions};
use memsampler_facts::units::{change, size};
use memsampler_recording::schema::CgroupState;

use super::page::Page;

/// One line, unless there is a table.
pub(super) fn in_brief(page: &mut Page, view: &View<'_>) {
    let last = view.ledgers().last().filter(|ledger| !cgroup::needs_breakdown(ledger));
    if let Some(text) = last.and_then(descriptions::cgroup) {
        page.paragraph("  cgroup    ", &text);
        time_left(page, view);
    }
}

/// A table, if the process's own memory does not explain the cgroup's.
pub(super) fn in_full(page: &mut Page, view: &View<'_>) {
    let Some(last) = view.ledgers().last().filter(|ledger| cgroup::needs_breakdown(ledger)) else { return };
    let Some(group) = &last.cgroup else { return };
    let earlier = &view.ledgers()[..view.ledgers().len() - 1];
    let first = earlier.iter().filter_map(|ledger| ledger.cgroup.as_ref()).find(|first| first.path == group.path);
    let row = |name: &str, usage: String, change: Option<String>, working_set: String| {
        let change = change.map(|change| format!("{change:>11}")).unwrap_or_default();
        format!("{name:<16}{usage:>11}{change}{working_set:>13}")
    };
    let row_of = |name: &str, usage: &dyn Fn(&CgroupState) -> i64, working_set: i64| {
        let moved = first.map(|first| change(usage(group) - usage(first)));
        row(&format!("  {name}"), size(usage(group)), moved, size(working_set))
    };

    page.line("");
    let titles = row("its cgroup", "usage".into(), first.map(|_| "change".into()), "working set".into());
    page.line(&page.style.bold(&titles));
    for owner in CgroupOwner::ALL.into_iter().filter(|owner| owner.usage(group) != 0) {
        page.line(&row_of(owner.name(), &|group| owner.usage(group), owner.working_set(group)));
    }
    let sum = |part: fn(CgroupOwner, &CgroupState) -> i64, group: &CgroupState| -> i64 {
        CgroupOwner::ALL.into_iter().map(|owner| part(owner, group)).sum()
    };
    let total = row_of("total", &|group| sum(CgroupOwner::usage, group), sum(CgroupOwner::working_set, group));
    page.line(&page.style.bold(&total));
    page.paragraph("  group     ", &descriptions::cgroup_place(group));
    if let Some(text) = descriptions::cgroup_limit(last) {
        page.paragraph("  limit     ", &text);
    }
    time_left(page, view);
}

fn time_left(page: &mut Page, view: &View<'_>) {
    if let Some(text) = Forecast::of(view).and_then(|forecast| forecast.describe()) {
        page.paragraph("  time left ", &text);
    }
}
